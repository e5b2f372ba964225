#include "monitor/log_archive.hpp"

#include <sys/file.h>

#include <array>
#include <chrono>

#include "audit/reader.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::monitor {
namespace {

using base::check;
using Names = std::vector<std::string>;

/// A program that follows the log may still be reading the file before the newest.
constexpr std::size_t kPlainFiles = 2;
constexpr const char* kDraft = "compressing.draft";

void compress_file(int folder, const std::string& name) {
  const base::Fd plain = base::open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  ::unlinkat(folder, kDraft, 0);
  const base::Fd draft = base::open_at(folder, kDraft, O_RDWR | O_CREAT | O_EXCL, 0600);
  try {
    audit::compress(plain.get(), draft.get());
    const struct stat status = base::status_of(plain.get());
    check(::futimens(draft.get(), std::array{status.st_atim, status.st_mtim}.data()), "date", kDraft);
    check(::fsync(draft.get()), "sync", kDraft);
    check(::renameat(folder, kDraft, folder, (name + audit::kCompressed).c_str()), "rename", kDraft);
  } catch (const base::Failure&) {
    ::unlinkat(folder, kDraft, 0);
    throw;
  }
  check(::fsync(folder), "sync the log's folder");
  check(::unlinkat(folder, name.c_str(), 0), "remove", name);
}

std::uint64_t size_of(int folder, const std::string& name) {
  return static_cast<std::uint64_t>(base::status_of(audit::LogFile(folder, name).fd()).st_size);
}

/// The time before which a record is old enough to be retired, or "" for never.
std::string retirement_time(const policy::Audit& settings) {
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  return settings.retire_after_seconds
             ? audit::format_time(std::max(0.0, now - *settings.retire_after_seconds))
             : "";
}

std::string last_hash_in(int folder, const std::string& name) try {
  audit::LogFile file(folder, name);
  return audit::read_tail(file).head.value_or(audit::Head{}).hash;
} catch (const base::Failure& failure) {
  if (failure.cause() != base::Cause::kInvalid) throw;
  return "";
}

/// A file ended when the next one started.
void choose_retirees(int folder, const Names& names, const policy::Audit& settings, Sweep& sweep) {
  const std::string too_old = retirement_time(settings);
  std::uint64_t bytes = 0;
  for (const std::string& name : names) bytes += size_of(folder, name);
  std::optional<audit::FileStart> start = audit::start_of(folder, names.front());
  if (start) sweep.retirement.from = start->seq;
  for (std::size_t index = 0; index + 1 < names.size(); ++index) {
    const std::optional<audit::FileStart> next = audit::start_of(folder, names[index + 1]);
    if (!next) {
      base::log_error("the log's file " + names[index + 1] +
                      " is damaged, and nothing from it on is retired: move it away");
      break;
    }
    if (next->time >= too_old && bytes <= settings.retire_above_bytes.value_or(UINT64_MAX)) break;
    // Retirement must not cover up a file that went missing or was damaged.
    if (last_hash_in(folder, names[index]) != next->prev) sweep.retirement.from = next->seq;
    sweep.retirement.first_kept = next->seq;
    sweep.retirement.hash = next->prev;
    sweep.to_retire.push_back(names[index]);
    bytes -= size_of(folder, names[index]);
  }
  start = audit::start_of(folder, names.back());
  sweep.start_next_file = start && start->time < too_old;
}

Sweep sweep_log(base::Fd own_folder, const policy::Audit& settings, const std::atomic<bool>& hurried) {
  Sweep sweep{std::move(own_folder)};
  const int folder = sweep.turn.get();
  if (::flock(folder, LOCK_EX | LOCK_NB) != 0) return sweep;
  Names names = audit::log_files(folder);
  std::erase_if(names, [](const std::string& name) { return !audit::is_numbered(name); });
  // On a full disk this fails, and retiring matters all the more.
  try {
    for (std::size_t index = 0; settings.compress && index + kPlainFiles < names.size(); ++index) {
      if (!base::exists_at(folder, names[index])) continue;
      compress_file(folder, names[index]);
      // Sizes before compression would retire too much.
      if (hurried && index + kPlainFiles + 1 < names.size()) return sweep;
    }
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());
  }
  if (!names.empty() && (settings.retire_after_seconds || settings.retire_above_bytes))
    choose_retirees(folder, names, settings, sweep);
  return sweep;
}

}  // namespace

void LogArchive::start(int folder, const policy::Audit& settings) {
  result_ = std::async(std::launch::async, sweep_log, base::open_at(folder, ".", O_RDONLY | O_DIRECTORY),
                       settings, std::cref(hurried_));
}

std::optional<Sweep> LogArchive::take(bool wait) {
  if (!is_busy() || (!wait && result_.wait_for(std::chrono::seconds(0)) != std::future_status::ready))
    return std::nullopt;
  return result_.get();
}

}  // namespace pinfold::monitor
