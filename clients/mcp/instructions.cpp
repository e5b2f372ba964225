#include "clients/mcp/instructions.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/units.hpp"

namespace pinfold::mcp {
namespace {

constexpr const char* kIntroduction =
    "These tools act in one Linux sandbox. Files and background processes last from one call to the next; "
    "shell and Python variables do not, except those of run_cell.";
constexpr const char* kWorkspaceView = "/workspace";
constexpr std::size_t kHostsNamed = 40;

/// The namespace back end shows a workspace at its host path, unless that would collide with the sandbox's
/// own folders.
bool is_at_host_path(const std::string& workspace, const SandboxInfo& info) {
  if (info.backend == Backend::kNative) return true;
  constexpr std::array kScratchFolders{"/tmp", "/var/tmp", "/dev/shm", "/home/sandbox"};
  const auto is_covered = [&](const char* folder) { return base::is_within(folder, workspace); };
  return info.backend == Backend::kNamespace && !info.image && !base::is_within(workspace, kWorkspaceView) &&
         std::ranges::none_of(kScratchFolders, is_covered);
}

std::string describe_folders(const SandboxRequest& request, const SandboxInfo& info) {
  const bool native = info.backend == Backend::kNative;
  const bool at_host_path = request.workspace && is_at_host_path(*request.workspace, info);
  const std::string root = at_host_path ? *request.workspace : kWorkspaceView;
  std::string text;
  if (request.workspace) {
    text = "The project's folder is " + root + (at_host_path && !native ? " (also seen as /workspace)" : "");
  } else {
    text = fmt::format("The workspace is an empty scratch folder{}", native ? "" : ", /workspace");
  }
  if (!request.cwd && info.image_digest)
    return text + ". Commands start in the image's WORKDIR, or else there.";
  if (request.cwd.value_or(root) == root) return text + ", where commands start.";
  if (native && !request.workspace) return text + ". Commands start in " + *request.cwd + ".";
  const std::string start =
      request.cwd->starts_with('~') ? *request.cwd : (std::filesystem::path(root) / *request.cwd).native();
  return text + ". Commands start in " + start + ".";
}

const char* describe_mode(WorkspaceMode mode) {
  if (mode == WorkspaceMode::kStaged) {
    return " Changes to the project's files, by commands and by write_file, are staged: you see them, but "
           "they reach "
           "the user's files only when the user runs `pinfold changes apply`, which you cannot do. "
           "list_changes and "
           "diff_changes show them, and discard_changes drops them all.";
  }
  if (mode == WorkspaceMode::kTracked) {
    return " What each command or write_file changes in the project's files is a change set, which reaches "
           "the user's "
           "files as it ends. If the policy holds a set, it is not applied, your next command no longer sees "
           "it, and "
           "only the user can apply it. list_changes and diff_changes show the sets, and undo_changes takes "
           "one back.";
  }
  return "";
}

std::string describe_network(const Enforced& enforced) {
  if (enforced.network == Network::kNone)
    return "There is no network, so nothing can be downloaded; only the sandbox's own localhost works.";
  if (enforced.network == Network::kHost) return "The network is the host's own, with no restriction.";
  if (enforced.network == Network::kBridge) return "The network is open, through Docker's bridge.";
  std::vector<std::string> hosts = enforced.allow_hosts;
  if (hosts.empty()) return "The network's allow-list is empty, so nothing can be downloaded.";
  if (hosts.size() > kHostsNamed) {
    hosts.resize(kHostsNamed);
    hosts.push_back(fmt::format("and {} more", enforced.allow_hosts.size() - kHostsNamed));
  }
  return fmt::format("The network reaches only these hosts, by TCP: {}.", fmt::join(hosts, ", "));
}

/// A limit that this host does not enforce is left out.
std::string describe_limits(const SandboxRequest& request, const Limits& limits) {
  std::vector<std::string> parts;
  if (limits.memory_bytes) parts.push_back(base::format_size(*limits.memory_bytes) + " of memory");
  if (limits.cpus) parts.push_back(fmt::format("{:g} CPU{}", *limits.cpus, *limits.cpus == 1 ? "" : "s"));
  if (limits.pids) parts.push_back(fmt::format("{} processes and threads", *limits.pids));
  if (limits.scratch_bytes)
    parts.push_back(base::format_size(*limits.scratch_bytes) + " of scratch space in /tmp and $HOME");
  if (limits.disk_bytes) parts.push_back(base::format_size(*limits.disk_bytes) + " of disk");
  if (limits.file_bytes) parts.push_back(base::format_size(*limits.file_bytes) + " for one file");
  if (request.command_timeout_seconds)
    parts.push_back(fmt::format("at most {:g} s for one command", *request.command_timeout_seconds));
  if (parts.empty()) return "No limits on memory, CPU or processes are enforced.";
  return fmt::format("The limits are {}.", fmt::join(parts, ", "));
}

std::string describe(const Session& session, const SandboxInfo& info) {
  const SandboxRequest& request = session.request();
  std::string text = describe_folders(request, info) + describe_mode(session.mode_of(info));
  if (info.backend == Backend::kNative)
    text += " Commands are not isolated: they run on the host, as the user.";
  if (info.image) text += " The system is the image " + *info.image + ".";
  if (request.user) text += " Commands run as " + *request.user + ".";
  return fmt::format("{} {} {}", text, describe_network(info.enforced),
                     describe_limits(request, info.enforced.limits));
}

}  // namespace

std::string Instructions::text() {
  std::string facts;
  std::string rest;
  try {
    rest = facts = describe(session_, session_.preview());
  } catch (const Error& error) {
    rest = fmt::format(
        "Its folder, network and limits are not known yet ({}); the first result will state them.",
        error.what());
  }
  const std::scoped_lock lock(mutex_);
  told_ = std::move(facts);
  return fmt::format("{} {}", kIntroduction, rest);
}

std::optional<std::string> Instructions::take_correction() {
  const std::optional<SandboxInfo> info = session_.sandbox();
  if (!info) return std::nullopt;
  const std::string facts = describe(session_, *info);
  const std::scoped_lock lock(mutex_);
  if (!told_ || *told_ == facts) return std::nullopt;
  told_ = facts;
  return "[About this sandbox: " + facts + "]";
}

}  // namespace pinfold::mcp
