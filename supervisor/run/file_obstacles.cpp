#include "supervisor/run/file_obstacles.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/path_pattern.hpp"
#include "base/utf8.hpp"
#include "isolation/private_paths.hpp"
#include "supervisor/run/obstacles.hpp"

namespace pinfold::supervisor {
namespace {

// Some runtimes begin an error's text with a small letter.
constexpr std::string_view kReadOnlyText = "ead-only file system";
constexpr std::string_view kBusyText = "esource busy";
constexpr std::string_view kDeniedText = "ermission denied";
constexpr std::string_view kMissingText = "o such file or directory";

constexpr std::string_view kWorkspaceView = "/workspace";
/// What a shell exits with when a file cannot be run.
constexpr int kNotExecutable = 126;
constexpr std::size_t kMaxCommandWords = 64;

/// A mount's path comes from init, which is not trusted.
std::string shown_path(const std::string& path) { return base::printable(path.substr(0, 200)); }

/// Whether a mount at `host_path` could be there for one of a profile's paths, of which only the start may
/// exist.
bool stands_for(const std::string& host_path, const policy::Texts& paths, bool or_its_start) {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    if (path.starts_with('/')) return host_path == path;
    std::string start;
    for (const std::string& name : base::split(path, '/')) {
      start.append("/").append(name);
      if (or_its_start && host_path.ends_with(start)) return true;
    }
    return host_path.ends_with(start);
  });
}

std::vector<std::string> names_in(const ErrorLine& line) {
  return line.subject.empty() ? line.paths : std::vector{line.subject};
}

/// The same errno answers a read, so the rest of the line must fit a write. Bash and Python do not say.
bool may_be_a_write(const ErrorLine& line) {
  return has_any(line.text, {"create", "touch", "remove", "mkdir", "move", "lock", "writ", "open temporary",
                             ": line ", "[Errno 13]", "EACCES"});
}

}  // namespace

std::string git_settings_notice(const Observed& observed) {
  if (!observed.guards_git || !observed.signs.refused_write || !observed.signs.names_git) return "";
  return "Git's settings and hooks in the workspace are read-only, as the host's git would run what they "
         "name. For one command use `git -c NAME=VALUE`; to change or remove them, use the permit 'git' "
         "(--permit git).";
}

std::vector<std::string> protected_paths_met(const policy::Plan& plan, const Observed& observed) {
  std::vector<std::string> met;
  if (!observed.signs.refused_write) return met;
  const policy::Profile& profile = *plan.profile;
  std::vector<std::string> guarded;
  for (const auto* paths : {&profile.protected_paths, &profile.hidden_paths, &profile.hidden_patterns})
    guarded.insert(guarded.end(), paths->begin(), paths->end());
  if (observed.guards_git) guarded.emplace_back(".git");
  for (const ErrorLine& line :
       ErrorLines(plan.request, observed.last_output).with({kReadOnlyText, kBusyText})) {
    for (const std::string& name : names_in(line)) {
      if (base::matches_a_pattern(name, guarded) && std::ranges::count(met, shown_path(name)) == 0)
        met.insert(met.begin(), shown_path(name));
    }
  }
  return met;
}

std::string FileObstacles::notice(const ExecResult& result) const {
  std::string text = missing_git_folder();
  if (text.empty()) text = named_read_only_path();
  if (text.empty()) text = git_settings_notice(observed_);
  if (text.empty()) text = other_read_only_path();
  if (text.empty() && result.exit_code != kNotExecutable) text = denied_write();
  return text.empty() ? hidden_path() : text;
}

bool FileObstacles::is_scratch(const std::string& path) const {
  const std::string mount = mount_of(path).path;
  // An image's changes are kept there too, unless an engine runs it.
  if (mount == "/") return plan_.image && !plan_.traits().is_container;
  const init::Watchlist watchlist = watchlist_for(plan_);
  return std::ranges::count(watchlist.scratch, mount) > 0;
}

std::string FileObstacles::absolute(const std::string& path) const {
  std::string whole = (std::filesystem::path(observed_.evidence.cwd) / path).lexically_normal();
  if (whole.size() > 1 && whole.ends_with('/')) whole.pop_back();
  return whole;
}

init::MountPoint FileObstacles::mount_of(const std::string& path) const {
  const std::string whole = absolute(path);
  init::MountPoint found;
  for (const init::MountPoint& mount : observed_.evidence.mounts) {
    // Of two at one place, a read-only one was put over the other.
    const bool is_closer =
        mount.path.size() > found.path.size() || (mount.path == found.path && mount.read_only);
    if (is_closer && base::is_within(whole, mount.path)) found = mount;
  }
  return found;
}

std::string FileObstacles::on_host(const std::string& path) const {
  const std::optional<std::string>& workspace = plan_.request.workspace;
  if (!workspace || !base::is_within(path, kWorkspaceView) || base::is_within(path, *workspace)) return path;
  return absolute(*workspace + path.substr(kWorkspaceView.size()));
}

bool FileObstacles::is_in_workspace(const std::string& path) const {
  const std::string whole = absolute(path);
  // If a link led to the workspace, the command started at its real path.
  const bool starts_there = !plan_.request.cwd && !observed_.evidence.cwd.empty();
  return base::is_within(whole, kWorkspaceView) ||
         (plan_.request.workspace && base::is_within(whole, *plan_.request.workspace)) ||
         (starts_there && base::is_within(whole, observed_.evidence.cwd));
}

std::string FileObstacles::why_hidden(const init::MountPoint& mount) const {
  const ExecRequest& request = plan_.request;
  const std::string host_path = on_host(mount.path);
  if (!mount.read_only) return "";
  if (stands_for(host_path, plan_.profile->hidden_paths, false) ||
      base::matches_a_pattern(host_path, plan_.profile->hidden_patterns)) {
    return fmt::format(
        "{} shows as empty and cannot be changed, as {} hides it. Do without it, or ask the operator.",
        shown_path(mount.path), plan_.profile->cite("hidden_paths"));
  }
  if (!request.home || plan_.permits(Permit::kCredentials) ||
      !launcher::is_credential_store(*request.home, host_path) || host_path == request.workspace ||
      std::ranges::count(request.read_only_paths, host_path) > 0)
    return "";
  return fmt::format(
      "{} shows as empty, as it may hold credentials. To share it, use the permit 'credentials' (--permit "
      "credentials).",
      shown_path(mount.path));
}

std::string FileObstacles::why_read_only(const init::MountPoint& mount) const {
  if (!mount.read_only) return "";
  const ExecRequest& request = plan_.request;
  const std::string host_path = on_host(mount.path);
  const bool in_workspace = is_in_workspace(mount.path);
  if (in_workspace && plan_.profile->writes == policy::Permission::kDeny) {
    return fmt::format("The workspace is read-only, as {} denies writes. Write to /tmp instead.",
                       plan_.profile->cite("writes"));
  }
  if (std::string hidden = why_hidden(mount); !hidden.empty()) return hidden;
  if (in_workspace && stands_for(host_path, plan_.profile->protected_paths, true)) {
    return fmt::format("{} is read-only, as {} protects it. Leave it as it is, or ask the operator.",
                       shown_path(mount.path), plan_.profile->cite("protected_paths"));
  }
  if (request.caller_tools && base::is_within_any(host_path, request.caller_tools->roots)) {
    return fmt::format(
        "{} is one of the caller's toolchains, which are read-only here. Install into the workspace, as in a "
        "venv, or on the host.",
        shown_path(mount.path));
  }
  if (!base::is_within_any(host_path, request.read_only_paths)) return "";
  return fmt::format("{} is shared read-only, by `read_only_paths` (--ro). Copy it to /tmp to change it.",
                     shown_path(mount.path));
}

std::string FileObstacles::what_is_writable() const {
  if (plan_.writes == Writes::kDeny) return "only /tmp, /var/tmp and /dev/shm, as its writes are denied";
  if (plan_.effective_writes() == Writes::kDeny)
    return "only /tmp and its home, as the policy makes the workspace read-only";
  return fmt::format("the workspace{}, /tmp and its home",
                     plan_.profile->protected_paths.empty() ? "" : " (but for the policy's protected paths)");
}

std::string FileObstacles::missing_git_folder() const {
  if (observed_.repository_above && errors_.has({"ot a git repository (or any"})) {
    return "The repository starts in a folder above the workspace, so it is not in the sandbox. Make that "
           "folder the workspace (--workspace DIR), and start here by `cwd` (--cwd DIR).";
  }
  // Git quotes the path if it came from GIT_DIR, and not if it came from a ".git" file.
  const auto is_outside = [this](const ErrorLine& line) {
    return !has_any(line.text, {"repository: '"}) &&
           (line.paths.empty() || line.paths[0].ends_with("/.git") || !is_in_workspace(line.paths[0]));
  };
  if (!plan_.traits().isolates || !plan_.request.workspace ||
      std::ranges::none_of(errors_.with({"ot a git repository: ", "does not point to a valid repository"}),
                           is_outside))
    return "";
  return fmt::format(
      "This worktree's or submodule's git folder lies outside the workspace, and is not in the sandbox. {} "
      "the main repository as the workspace.",
      plan_.image
          ? "It does not come along where there is an image: do without one, run git on the host, or use"
          : "It comes along only if the policy's `workspaces` allow it, it holds no work tree, and it links "
            "back to this folder: run `git worktree repair` on the host, name it with --rw, or use");
}

std::string FileObstacles::named_read_only_path() const {
  for (const ErrorLine& line : errors_.with({kReadOnlyText, kBusyText})) {
    for (const std::string& name : names_in(line)) {
      const init::MountPoint mount = mount_of(name);
      // Only a mount point itself is busy.
      if (has_any(line.text, {kBusyText}) && mount.path != absolute(name)) continue;
      if (std::string text = why_read_only(mount); !text.empty()) return text;
    }
  }
  // `sed -i` and the like name their own temporary file, and not the one that they could not replace.
  const auto is_rename = [](const ErrorLine& line) { return has_any(line.text, {"rename"}); };
  if (std::ranges::none_of(errors_.with({kBusyText}), is_rename)) return "";
  for (const std::string& word : errors_.command_words(kMaxCommandWords)) {
    if (std::string text = why_read_only(mount_of(word)); !text.empty()) return text;
  }
  return "";
}

std::string FileObstacles::other_read_only_path() const {
  // A relative path proves nothing, as the command may have changed its folder.
  const auto may_be_read_only = [this](const std::string& path) {
    const init::MountPoint mount = mount_of(path);
    return !path.starts_with('/') || mount.path.empty() || mount.read_only;
  };
  const auto is_ours = [&](const ErrorLine& line) {
    return line.paths.empty() || std::ranges::any_of(line.paths, may_be_read_only);
  };
  if (!plan_.traits().isolates || std::ranges::none_of(errors_.with({kReadOnlyText}), is_ours)) return "";
  return fmt::format(
      "That path is read-only in the sandbox, where a command can write {}.{}", what_is_writable(),
      plan_.image ? "" : " To change system folders, use an image and its root (--image NAME --user root).");
}

std::string FileObstacles::denied_write() const {
  const auto is_systems = [this](const std::string& path) {
    const init::MountPoint mount = mount_of(path);
    return path.starts_with('/') && !is_in_workspace(path) && (mount.path == "/" || mount.read_only);
  };
  for (const ErrorLine& line : errors_.with({kDeniedText})) {
    if (!may_be_a_write(line)) continue;
    if (plan_.writes == Writes::kDeny) return fmt::format("This command can write {}.", what_is_writable());
    if (observed_.evidence.foreign_image) {
      return "Under a user's daemon, even root can change only those of an image's files that this user "
             "owns. Add the image with `pinfold image import`, or use a daemon that root started.";
    }
    if (plan_.request.user == "root" || plan_.request.user == "0" ||
        std::ranges::none_of(line.paths, is_systems))
      continue;
    return fmt::format(
        "That path is not open to the sandbox's user, who can write {}. To change system folders, use {} "
        "--user root).",
        what_is_writable(),
        plan_.image ? "the image's root (`user`, or" : "an image and its root (--image NAME");
  }
  return "";
}

/// Reading an empty file is no error, so a hidden one that the command names counts too.
std::string FileObstacles::hidden_path() const {
  const std::vector<init::MountPoint>& mounts = observed_.evidence.mounts;
  if (std::ranges::all_of(mounts,
                          [this](const init::MountPoint& mount) { return why_hidden(mount).empty(); }))
    return "";
  std::vector<std::string> names = errors_.command_words(kMaxCommandWords);
  for (const ErrorLine& line : errors_.with({kMissingText}))
    std::ranges::copy(names_in(line), std::back_inserter(names));
  for (const std::string& name : names) {
    if (std::string text = why_hidden(mount_of(name)); !text.empty()) return text;
  }
  return "";
}

}  // namespace pinfold::supervisor
