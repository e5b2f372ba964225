#include "supervisor/run/obstacles.hpp"

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/units.hpp"
#include "supervisor/run/error_lines.hpp"
#include "supervisor/run/file_obstacles.hpp"
#include "supervisor/sandbox/disk_notices.hpp"

namespace pinfold::supervisor {
namespace {

using init::Since;

/// What a shell exits with when the filter has killed its child.
constexpr int kChildMadeABadCall = 128 + SIGSYS;
constexpr int kChildWroteTooMuch = 128 + SIGXFSZ;
constexpr std::size_t kWordsLookedAt = 64;

std::string network_notice(const policy::Plan& plan, const Observed& observed, const ErrorLines& errors) {
  // A context's code can be quicker than init's count of what came before it. Then its message decides.
  const Since tried = observed.evidence.tried_network;
  const bool says_so = errors.has({"etwork is unreachable", "in name resolution", "ENETUNREACH", "EAI_AGAIN",
                                   "ENOTFOUND", "not resolve"});
  // So it does for these, which look for their own updates whatever they are asked to do.
  const bool always_tries = std::ranges::any_of(
      errors.command_words(kWordsLookedAt),
      [](const std::string& word) { return base::matches_any(word, {"npm", "npx", "pnpm", "yarn"}); });
  const bool met = (tried == Since::kThisCommand && !always_tries) || (tried != Since::kNever && says_so);
  if (!met || !observed.network_refusals.empty()) return "";
  const std::string_view who = observed.alone ? "The command" : "The command, or another process meanwhile,";
  if (plan.network == Network::kAllow && observed.why_not_redirected.empty())
    return fmt::format(
        "{} tried to reach the network by UDP or ICMP. Only TCP leaves a sandbox with an allow-list.", who);
  if (plan.network == Network::kAllow) {
    return fmt::format(
        "{} tried to reach the network directly. This sandbox reaches its allowed hosts only through the "
        "HTTP "
        "proxy in $HTTPS_PROXY: have the program use that. Other programs cannot be led there, as: {}.",
        who, observed.why_not_redirected);
  }
  return fmt::format("{} tried to reach the network, and this sandbox has none. {}", who,
                     plan.profile->network.ceiling == Network::kNone
                         ? "The policy allows none, so put what is needed in the workspace."
                         : "Make a sandbox that may reach the host, by `network` (--allow-host HOST), or put "
                           "what is needed in the workspace.");
}

std::string scratch_notice(const policy::Plan& plan, const Observed& observed, const ErrorLines& errors,
                           const FileObstacles& files) {
  const Since full = observed.evidence.scratch_full;
  const std::vector<ErrorLine> lines = errors.with({"o space left on device"});
  const auto in_scratch = [&files](const std::string& path) { return files.is_scratch(path); };
  const bool disk_is_full = observed.evidence.cwd_is_full && !files.is_scratch(".");
  // Many programs remove what they wrote, so that the space is free again by now.
  const bool says_so =
      !has_any(errors.command(), {"/dev/full"}) && std::ranges::any_of(lines, [&](const ErrorLine& line) {
        return line.paths.empty() ? !disk_is_full : std::ranges::any_of(line.paths, in_scratch);
      });
  const bool met = full == Since::kThisCommand || says_so ||
                   (full == Since::kEarlier &&
                    errors.has({"o space left", "I/O error", "write error", "ENOSPC", "disk is full"}));
  if (!met) return "";
  if (plan.scratch_on_disk()) {
    return "A write found no room. The sandbox's /tmp, /var/tmp, /dev/shm and home are on the host's disk "
           "that holds the daemon's state folder, and that may be full. Remove files, or ask the operator "
           "for free space.";
  }
  if (plan.traits().is_container && !plan.limits.scratch_bytes) {
    return "A write found no room. Each of /tmp, /var/tmp, /dev/shm and the home may take half the "
           "memory limit. Remove files there, or make a sandbox with more, by `limits.memory_bytes` "
           "(--memory SIZE).";
  }
  return fmt::format(
      "{}: /tmp, /var/tmp, /dev/shm{} have {} in all{}. Remove files there{}, or make a sandbox with more, "
      "by `limits.scratch_bytes` (--scratch SIZE).",
      full == Since::kNever ? "A write found no room, and the sandbox's scratch space may have been full"
                            : "The sandbox's scratch space is full",
      plan.request.workspace ? " and the home" : ", the home and the workspace",
      base::format_size(plan.limits.scratch_bytes.value_or(0)),
      plan.traits().is_container ? ", in fixed shares" : "",
      plan.request.workspace ? ", write to the workspace" : "");
}

/// Init refuses a fallocate that could not fit, and every write once the sandbox has gone on growing past its
/// limit. Returns whether the command met either.
bool name_disk_brake(const policy::Plan& plan, const Observed& observed, const ErrorLines& errors,
                     ExecResult& result) {
  const DiskFinding& disk = observed.disk;
  const bool names_fallocate = errors.has({"fallocate"}) || has_any(errors.command(), {"fallocate"});
  if (disk.no_allocation && names_fallocate && errors.has({"not supported"})) {
    result.notices.emplace_back(
        "A disk of the host's has little free space, so fallocate is turned off. Write the bytes instead, as "
        "`fallocate --posix` does, or free some space on the host.");
    return true;
  }
  const bool was_held =
      disk.no_growth && (result.signal == SIGXFSZ || result.exit_code == kChildWroteTooMuch ||
                         errors.has({"ile too large", "ile size limit", "ermission denied"}));
  const bool was_capped = (plan.scratch_on_disk() || plan.staged() || disk.most_allocated) &&
                          errors.has({"o space left on device"}) && names_fallocate &&
                          observed.evidence.scratch_full == Since::kNever && !observed.evidence.cwd_is_full;
  if (was_capped && disk.most_allocated) {
    result.notices.push_back(fmt::format(
        "A disk of the host's has little free space, so one fallocate can take no more than {} MiB.",
        *disk.most_allocated >> 20U));
  } else if ((was_held || was_capped) && !disk.passed_limit) {
    result.limits_hit.emplace_back("disk");
    if (disk.over_total) return true;  // The meter has a notice of its own for that.
    result.notices.push_back(
        fmt::format("A write was refused by the sandbox's disk limit of {}. Write less, or {}.",
                    base::format_size(plan.limits.disk_bytes.value_or(0)), disk_remedy(plan)));
  }
  return was_held || was_capped;
}

std::string other_abi_notice(const ExecResult& result, const ErrorLines& errors) {
  if (result.signal != SIGSYS && result.exit_code != kChildMadeABadCall &&
      !errors.has({"Bad system call", "bad system call", "Signals.SIGSYS", "signal: 'SIGSYS'"}))
    return "";
  return "A process was killed by SIGSYS, which is how the sandbox stops a 32-bit program. Only 64-bit "
         "programs run here: use a 64-bit build.";
}

bool has_failed(const ExecResult& result) {
  return result.started && result.error_code &&
         (result.status == Status::kExited || result.status == Status::kSignalled ||
          result.status == Status::kTimedOut);
}

}  // namespace

init::Watchlist watchlist_for(const policy::Plan& plan) {
  if (!plan.traits().isolates) return {};
  init::Watchlist watchlist{.network = plan.network != plan.traits().open_network,
                            .scratch = {"/tmp", "/var/tmp", "/dev/shm", "/home/sandbox"}};
  if (!plan.request.workspace) watchlist.scratch.emplace_back("/workspace");
  return watchlist;
}

void name_obstacles(const policy::Plan& plan, const Observed& observed, ExecResult& result) {
  const auto add = [&result](std::string notice) {
    if (!notice.empty()) result.notices.push_back(std::move(notice));
  };
  // `git push -u` and the like succeed, and report a change of settings that they did not make.
  if (!has_failed(result)) return add(git_settings_notice(observed));
  // The native back end has the host's files and network, and a filter only if its writes are denied.
  if (!plan.traits().isolates && plan.writes != Writes::kDeny) return;
  const ErrorLines errors(plan.request, observed.last_output);
  if (observed.stopped_for_disk || name_disk_brake(plan, observed, errors, result)) return;
  const FileObstacles files(plan, observed, errors);
  add(other_abi_notice(result, errors));
  add(files.notice(result));
  if (!plan.traits().isolates) return;
  if (observed.init.ended && observed.init.ended->set_id_refused && errors.has({"not permitted"})) {
    add("A file of the host's cannot be made set-uid or set-gid. Do that in /tmp or on the host; an ordinary "
        "caller can use the permit 'set_id' (--permit set_id).");
  }
  if (plan.staged() && errors.has({"nvalid cross-device link", "EXDEV"})) {
    add("In this staged or tracked workspace, a folder of the host's cannot be renamed in one step. Use "
        "`mv`, which "
        "copies it; in place of `git mv`, follow that with `git add -A`.");
  }
  add(network_notice(plan, observed, errors));
  add(scratch_notice(plan, observed, errors, files));
}

}  // namespace pinfold::supervisor
