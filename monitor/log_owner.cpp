#include "monitor/log_owner.hpp"

#include <sys/file.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "audit/members.hpp"
#include "audit/reader.hpp"
#include "base/base64.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {
namespace {

using base::check;

constexpr std::string_view kSecretStart = "pinfold-audit-secret-1 ";

std::string random_hex(std::size_t size) {
  std::string bytes(size, '\0');
  check(::getrandom(bytes.data(), size, 0), "getrandom");
  return base::to_hex(bytes);
}

base::Fd own_folder(int parent, const char* name) {
  if (::mkdirat(parent, name, 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "mkdir", name);
  base::Fd folder = base::open_at(parent, name, O_RDONLY | O_DIRECTORY);
  const struct stat status = base::status_of(folder.get());
  if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw base::Failure(base::Cause::kDenied,
                        std::string("the state folder's ")
                            .append(name)
                            .append(" must be this user's own, and writable by no other"));
  }
  return folder;
}

/// Writes the file whole or not at all, even over a power cut. A writer that holds no lock needs a `mark` of
/// its own.
void put_file(int folder, const std::string& name, const std::string& text, const std::string& mark = "") {
  const std::string draft = name + mark + ".draft";
  ::unlinkat(folder, draft.c_str(), 0);
  const base::Fd file = base::open_at(folder, draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
  base::write_all(file.get(), text, name);
  check(::fsync(file.get()), "sync", name);
  check(::renameat(folder, draft.c_str(), folder, name.c_str()), "rename", draft);
  check(::fsync(folder), "sync the folder of", name);
}

// The log's newest file holds room on the disk beyond its end. When a workspace fills a disk that it shares
// with the log, commands can still be recorded, and so can make room.
constexpr off_t kReserveBytes = 8 << 20;
constexpr off_t kLeastBytes = 4096;
constexpr off_t kBlockBytes = 512;
/// Of a small disk, the reserve takes no more than one part in this many.
constexpr unsigned kParts = 8;

struct Room {
  off_t reserve = kReserveBytes;
  off_t free = 0;
};

Room room_beside(int file) {
  struct statvfs disk{};
  if (::fstatvfs(file, &disk) != 0 || disk.f_blocks == 0) return {.free = kReserveBytes};
  return {std::min(kReserveBytes, static_cast<off_t>(disk.f_blocks / kParts * disk.f_frsize)),
          static_cast<off_t>(disk.f_bavail * disk.f_frsize)};
}

/// Takes what it can of the reserve. A file system without fallocate gives none.
void keep_reserve(int file) {
  const struct stat status = base::status_of(file);
  const off_t held = (status.st_blocks * kBlockBytes) - status.st_size;
  if (held >= kReserveBytes / 2) return;
  for (off_t wanted = room_beside(file).reserve; wanted >= kLeastBytes && wanted > held; wanted /= 2) {
    if (::fallocate(file, FALLOC_FL_KEEP_SIZE, status.st_size, wanted) == 0 ||
        (errno != ENOSPC && errno != EDQUOT))
      return;
  }
}

void release_reserve(int file) {
  base::check(::ftruncate(file, base::status_of(file).st_size), "trim the log's file");
}

/// Whether a new file beside this one could have its reserve too.
bool has_room_for_another(int file) {
  const Room room = room_beside(file);
  return room.free >= room.reserve;
}

/// A damaged file is for `verify` to report, and must not keep a daemon from starting.
std::optional<std::string_view> next_readable_line(Reader& reader) {
  for (;; reader.skip_file()) {
    try {
      return reader.next();
    } catch (const base::Failure& failure) {
      if (failure.cause() != base::Cause::kInvalid) throw;
    }
  }
}

}  // namespace

LogOwner::LogOwner(int state_folder)
    : folder_(own_folder(state_folder, kFolder)),
      writers_(own_folder(folder_.get(), kWritersFolder)),
      daemon_(random_hex(8)),
      writer_(open_lock(), daemon_) {
  const Lock held(writer_);  // Also keeps others from taking the marker for a dead one before it is locked.
  load_key(state_folder);
  base::open_at(writers_.get(), daemon_, O_WRONLY | O_CREAT | O_EXCL, 0600);
  marker_ = base::open_at(writers_.get(), daemon_, O_RDONLY);
  check(::flock(marker_.get(), LOCK_EX), "lock this daemon's marker");
  catch_up(held);
  note_oldest_open(writer_.head().seq);
}

void LogOwner::load_key(int state_folder) {
  if (!base::exists_at(state_folder, kSecretKeyFile))
    put_file(state_folder, kSecretKeyFile, std::string(kSecretStart).append(random_hex(32)).append("\n"));
  const base::Fd file = base::open_at(state_folder, kSecretKeyFile, O_RDONLY | O_NONBLOCK);
  const struct stat status = base::status_of(file.get());
  const std::string text = base::read_all(file.get(), kSecretKeyFile);
  if (!text.starts_with(kSecretStart) || status.st_uid != ::geteuid() || (status.st_mode & 077) != 0)
    throw base::Failure(
        base::Cause::kHost,
        "the state folder's audit.key must be a key of version 1, this user's own, with mode 600");
  key_ = Key::from_secret(std::string_view(text).substr(kSecretStart.size(), 64));
  if (!base::exists_at(folder_.get(), kPublicKeyFile))
    put_file(folder_.get(), kPublicKeyFile, key_->public_hex() + "\n");
}

base::Fd LogOwner::open_lock() const {
  return base::open_at(folder_.get(), kLockFile, O_RDONLY | O_CREAT, 0600);
}

OpenFile LogOwner::open_file(const std::string& name) const {
  base::Fd append =
      base::open_at(folder_.get(), name, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
  return {std::move(append), base::open_at(folder_.get(), name, O_RDONLY | O_NOFOLLOW)};
}

OpenFile LogOwner::open_newest() {
  const Lock held(writer_);
  catch_up(held);
  return open_file(file_name_);
}

void LogOwner::catch_up(const Lock& held) {
  if (!writer_.catch_up(held)) return repair(held);
  // Every writer leaves a closed file, and so the log goes on where readers look for it.
  if (!base::leads_to(folder_.get(), file_name_, writer_.file())) start_next_file(held);
}

void LogOwner::start_next_file(const Lock& held) {
  writer_.append(held, kCheckpoint, "", "", &*key_);
  writer_.append(held, kFileClosed, "", "");
  release_reserve(writer_.file());
  writer_.sync();
  repair(held);
}

std::optional<std::string> LogOwner::missing_from(int state_folder) const {
  if (!base::leads_to(state_folder, kFolder, folder_.get())) return kFolder;
  if (!base::exists_at(state_folder, kSecretKeyFile)) return kSecretKeyFile;
  if (!base::exists_at(folder_.get(), kPublicKeyFile)) return std::string(kFolder) + "/" + kPublicKeyFile;
  if (!base::leads_to(folder_.get(), kLockFile, writer_.lock_file()))
    return std::string(kFolder) + "/" + kLockFile;
  if (!base::leads_to(writers_.get(), daemon_, marker_.get()))
    return std::string(kFolder) + "/" + kWritersFolder;
  return std::nullopt;
}

void LogOwner::repair(const Lock& held) {
  std::vector<std::string> names = log_files(folder_.get());
  std::erase_if(names, [](const std::string& name) { return !is_numbered(name); });
  // If files were deleted, the chain goes on from what we last saw, so that the gap shows.
  Head head = writer_.head();
  std::uint64_t torn_bytes = 0;
  bool go_on_in_newest = false;
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    LogFile file(folder_.get(), *name);
    const auto size = static_cast<std::uint64_t>(base::status_of(file.fd()).st_size);
    const Tail tail = read_tail(file);
    if (name == names.rbegin() && !file.is_compressed()) {
      go_on_in_newest = tail.type != kFileClosed;
      torn_bytes = size - tail.whole_bytes;
      // No reply ever depended on a record that was not written whole.
      if (torn_bytes > 0)
        check(::ftruncate(open_file(*name).append.get(), static_cast<off_t>(tail.whole_bytes)),
              "cut a torn line from", *name);
    }
    if (tail.head && tail.head->seq >= head.seq) head = *tail.head;
    if (tail.head) break;
  }
  file_name_ = go_on_in_newest ? names.back() : file_name_for(head.seq + 1);
  writer_.use(open_file(file_name_), head);
  if (!writer_.catch_up(held)) {
    check(::fsync(folder_.get()), "sync the log's folder");
    // A search that starts in this file learns the host's name from this.
    utsname system{};
    ::uname(&system);
    writer_.append(held, kFileOpened, "", members_of({{"host", system.nodename}}));
    if (head.seq == 0) writer_.append(held, kCheckpoint, "", "", &*key_);  // Every log gets a checkpoint.
    if (!writer_.catch_up(held))
      throw base::Failure(base::Cause::kHost, "the log's newest file cannot be continued");
  }
  keep_reserve(writer_.file());
  if (torn_bytes > 0) writer_.append(held, "log.torn", "", R"("bytes":)" + std::to_string(torn_bytes));
}

void LogOwner::record(std::string_view type, std::string_view members) {
  const Lock held(writer_);
  catch_up(held);
  writer_.append(held, type, "", members);
}

void LogOwner::keep_policy(const std::string& hash, const std::string& text) const {
  const base::Fd policies = own_folder(folder_.get(), kPoliciesFolder);
  const std::string name = hash + ".toml";
  if (base::exists_at(policies.get(), name) && base::read_file(policies.get(), name) == text) return;
  put_file(policies.get(), name, text, "." + daemon_);
}

void LogOwner::retire(const std::vector<std::string>& names, Retirement retirement) {
  record("log.retire", members_of({{"files", names.size()},
                                   {"from", retirement.from},
                                   {"to", retirement.first_kept - 1},
                                   {"last_hash", retirement.hash}}));
  checkpoint();
  const std::optional<Retirement> earlier = read_retirement(folder_.get());
  const bool goes_on = earlier && earlier->is_signed_by(*key_) && retirement.from <= earlier->first_kept;
  if (goes_on) retirement.from = earlier->from;
  retirement.time = time_now();
  if (room_beside(writer_.file()).free < kReserveBytes) {
    const Lock held(writer_);
    release_reserve(writer_.file());  // The next sync takes it again.
  }
  put_file(folder_.get(), kRetirementFile, retirement.signed_by(*key_));
  for (const std::string& name : names) {
    for (const std::string& form : {name, name + kCompressed}) {
      if (::unlinkat(folder_.get(), form.c_str(), 0) != 0 && errno != ENOENT)
        throw base::Failure(errno, "remove", form);
    }
  }
}

void LogOwner::note_oldest_open(std::uint64_t seq) const try {
  base::write_file(writers_.get(), daemon_, file_name_for(seq).substr(0, 12) + "\n");
} catch (const base::Failure& failure) {
  // It only saves reading after a crash, so a full disk is no reason to stop.
  if (failure.os_error() != ENOSPC && failure.os_error() != EDQUOT) throw;
}

void LogOwner::close_calls_of(const std::string& daemon, int marker) {
  const std::string noted = base::read_all(marker, "a daemon's marker");
  std::uint64_t from = 0;
  std::from_chars(noted.data(), noted.data() + noted.size(), from);
  std::map<std::string, bool> started;
  Reader reader(folder_.get(), from);
  while (const auto line = next_readable_line(reader)) {
    const auto record = parse_record(*line);
    if (!record || record->id.empty()) continue;
    if (!leaves_open(record->type)) {
      started.erase(
          std::string(record->id));  // Whoever closed it: an earlier recovery may have been cut short.
    } else if (record->daemon == daemon) {
      started[std::string(record->id)] = record->type == kExecStart;
    }
  }
  const Lock held(writer_);
  catch_up(held);
  for (const auto& [id, has_started] : started) {
    writer_.append(
        held, has_started ? kExecResult : kRefusal, id,
        has_started
            ? R"("error_code":"COMMAND_OUTCOME_UNKNOWN","status":"outcome_unknown")"
            : R"("error_code":"COMMAND_UNAVAILABLE","message":"the daemon ended before the call could go on")");
  }
}

void LogOwner::recover() {
  std::map<std::string, base::Fd> dead;
  {
    const Lock held(writer_);
    for (const std::string& name : base::list_folder(writers_.get())) {
      base::Fd marker(::openat(writers_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      if (marker && base::from_hex(name) && ::flock(marker.get(), LOCK_EX | LOCK_NB) == 0 &&
          base::status_of(marker.get()).st_nlink > 0)
        dead[name] = std::move(marker);
    }
  }
  for (const auto& [name, marker] : dead) {
    record("daemon.crashed", std::string(R"("crashed":")").append(name).append("\""));
    close_calls_of(name, marker.get());
    writer_.sync();
    ::unlinkat(writers_.get(), name.c_str(), 0);
  }
}

void LogOwner::sync(std::uint64_t rotate_bytes, std::optional<std::uint64_t> oldest_open) {
  {
    const Lock held(writer_);
    catch_up(held);
    if (writer_.file_bytes() >= rotate_bytes && has_room_for_another(writer_.file())) start_next_file(held);
    keep_reserve(writer_.file());
  }
  writer_.sync();
  if (!std::exchange(marker_synced_, true)) check(::fsync(writers_.get()), "sync this daemon's marker");
  if (oldest_open) note_oldest_open(*oldest_open);
}

void LogOwner::checkpoint() {
  {
    const Lock held(writer_);
    catch_up(held);
    if (writer_.last_type() != kCheckpoint) writer_.append(held, kCheckpoint, "", "", &*key_);
  }
  writer_.sync();
}

void LogOwner::finish(std::uint64_t rotate_bytes, bool calls_may_be_open) {
  if (calls_may_be_open) close_calls_of(daemon_, marker_.get());
  record("daemon.stop", "");
  if (writer_.file_bytes() >= rotate_bytes) sync(rotate_bytes);
  checkpoint();
  ::unlinkat(writers_.get(), daemon_.c_str(), 0);
}

}  // namespace pinfold::audit
