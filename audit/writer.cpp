#include "audit/writer.hpp"

#include <poll.h>
#include <sys/file.h>

#include "audit/reader.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {

Writer::Lock::Lock(const Writer& writer) : file_(writer.lock_.get()) {
  // It polls, because a blocking wait would be endless if the holder were stopped.
  const auto deadline = std::chrono::steady_clock::now() + writer.lock_timeout_;
  const timespec pause{.tv_nsec = 100'000};
  while (::flock(file_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw base::Failure(errno, "lock the log");
    if (std::chrono::steady_clock::now() >= deadline)
      throw base::Failure(base::Cause::kBusy, "another process keeps the log locked");
    ::ppoll(nullptr, 0, &pause, nullptr);
  }
}

Writer::Lock::~Lock() { ::flock(file_, LOCK_UN); }

void Writer::use(OpenFile file, Head head) {
  file_ = std::move(file);
  head_ = std::move(head);
  last_type_.clear();
  size_ = 0;
}

bool Writer::catch_up(const Lock& /*held*/) {
  if (!file_.append) return false;
  const struct stat status = base::status_of(file_.append.get());
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (status.st_nlink == 0 || size == 0) return false;
  if (size != size_) {
    Tail tail = read_tail(file_.read.get(), size);
    if (!tail.head || tail.whole_bytes != size) return false;
    // The chain never goes back on what we have seen of it. Going on from there makes the break show.
    if (tail.head->seq > head_.seq) head_ = std::move(*tail.head);
    last_type_ = std::move(tail.type);
    size_ = size;
  }
  return last_type_ != kFileClosed;
}

void Writer::append(const Lock& /*held*/, std::string_view type, std::string_view id,
                    std::string_view members, const Key* key) {
  const std::string time = time_now();
  Record record{head_.seq + 1, time, daemon_, type, id, members, head_.hash};
  const std::string signature = key != nullptr ? key->sign(record) : "";
  if (key != nullptr) record.members = signature;
  const std::string line = format_record(record);
  base::write_all(file_.append.get(), line, "the log");
  ++head_.seq;
  head_.hash.assign(line, line.size() - std::string_view("\"}\n").size() - head_.hash.size(),
                    head_.hash.size());
  last_type_ = type;
  size_ += line.size();
}

bool Writer::may_have_moved() const {
  if (!file_.append) return false;
  const struct stat status = base::status_of(file_.append.get());
  return status.st_nlink == 0 || status.st_ctim.tv_sec != status.st_mtim.tv_sec ||
         status.st_ctim.tv_nsec != status.st_mtim.tv_nsec;
}

void Writer::sync() const { base::check(::fdatasync(file_.append.get()), "sync the log"); }

}  // namespace pinfold::audit
