#include "supervisor/sandbox/disk_notices.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

std::string disk_limit_of(const policy::Plan& plan) {
  return base::format_size(plan.limits.disk_bytes.value_or(0));
}

}  // namespace

std::string rough_size(std::uint64_t bytes) {
  constexpr double kMebibyte = 1 << 20;
  constexpr double kGibibyte = 1 << 30;
  const auto size = static_cast<double>(bytes);
  return size < kGibibyte ? fmt::format("{:.1f} MiB", size / kMebibyte)
                          : fmt::format("{:.1f} GiB", size / kGibibyte);
}

std::string disk_remedy(const policy::Plan& plan) {
  const bool is_most = plan.limits.disk_bytes >= plan.profile->disk_bytes.ceiling.value_or(UINT64_MAX);
  return fmt::format("make a sandbox with more, by `limits.disk_bytes` (--disk SIZE){}",
                     is_most ? ", once the policy's `disk` allows that" : "");
}

std::string passed_limit_notice(const policy::Plan& plan) {
  return fmt::format("The sandbox's files passed its disk limit of {}. Write less, or {}.",
                     disk_limit_of(plan), disk_remedy(plan));
}

std::string over_limit_notice(const policy::Plan& plan, std::uint64_t bytes, bool holds_growth) {
  return fmt::format(
      "The sandbox holds {}, and its disk limit is {}. Until files are removed, {}.", rough_size(bytes),
      disk_limit_of(plan),
      holds_growth ? "commands can read and delete, but write no file" : "a command that adds more is ended");
}

std::string does_not_fit_notice(const policy::Plan& plan, std::uint64_t bytes) {
  return fmt::format(
      "the bytes do not fit in the sandbox's disk limit of {}, as it holds {}: remove files, or {}",
      disk_limit_of(plan), rough_size(bytes), disk_remedy(plan));
}

std::string floor_notice(const WatchedDisk& disk) {
  return fmt::format(
      "The host's disk that holds {} is nearly full: it has {} free, and the daemon keeps {} free "
      "(--min-free). "
      "Until there is more free space, a command that goes on writing there is ended. Deleting and reading "
      "still work.",
      disk.folder.empty() ? "the sandbox's files" : base::printable(disk.folder),
      rough_size(disk.room.available), rough_size(disk.floor));
}

std::string total_notice(const std::string& total, bool ended) {
  return fmt::format(
      "{}, as {}. Delete files, sandboxes or snapshots.",
      ended ? "The command was ended for writing more" : "Commands can read and delete, but write no file",
      total);
}

std::string unmeasured_notice(const std::string& reason) {
  return fmt::format(
      "The sandbox's use of the disk cannot be measured ({}), so nothing may go on writing in it.", reason);
}

}  // namespace pinfold::supervisor
