// Appends to the chain. Every process that does, of any daemon on the state folder, holds one lock for the
// length of one record, and first catches up with what the others have written.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "audit/key.hpp"
#include "audit/record.hpp"
#include "base/fd.hpp"

namespace pinfold::audit {

/// The newest file. There are two descriptors, as one that could both read and write could be mapped.
struct OpenFile {
  base::Fd append;
  base::Fd read;
};

class Writer {
 public:
  class Lock {
   public:
    /// Fails with `Cause::kBusy` if another process keeps the lock for longer than the writer's timeout.
    explicit Lock(const Writer& writer);
    /// For a caller that has just locked `lock_file` itself.
    Lock(const Writer& writer, std::adopt_lock_t /*tag*/) : file_(writer.lock_file()) {}
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    int file_;
  };

  Writer(base::Fd lock, std::string daemon) : lock_(std::move(lock)), daemon_(std::move(daemon)) {}

  void set_lock_timeout(std::chrono::milliseconds timeout) { lock_timeout_ = timeout; }

  /// Until `catch_up`, it is taken to be empty and to follow `head`.
  void use(OpenFile file, Head head);
  /// False if the file is closed, deleted or torn, or has no record. Only the monitor can repair those.
  bool catch_up(const Lock& held);
  /// Call `catch_up` first. With a `key`, its signature replaces `members`. If this throws, it may have left
  /// a torn line.
  void append(const Lock& held, std::string_view type, std::string_view id, std::string_view members,
              const Key* key = nullptr);
  void sync() const;

  /// Whether the file has been touched other than by a write, as a rename does.
  [[nodiscard]] bool may_have_moved() const;
  [[nodiscard]] int file() const { return file_.append.get(); }
  [[nodiscard]] int lock_file() const { return lock_.get(); }
  [[nodiscard]] const Head& head() const { return head_; }
  [[nodiscard]] const std::string& last_type() const { return last_type_; }
  [[nodiscard]] std::uint64_t file_bytes() const { return size_; }

 private:
  base::Fd lock_;
  std::chrono::milliseconds lock_timeout_ = std::chrono::seconds(5);
  std::string daemon_;
  OpenFile file_;
  Head head_;
  std::string last_type_;
  std::uint64_t size_ = 0;
};

}  // namespace pinfold::audit
