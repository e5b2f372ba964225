// What /proc says of a thread that waits for the recorder's answer.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "isolation/recorder_messages.hpp"

namespace pinfold::recorder {

/// The system call that a thread is in.
struct Call {
  long number = -1;
  std::array<std::uint64_t, 6> arguments{};
  /// As in `Opened`. It is 0 for a thread outside the sandbox, such as one of the daemon's helpers.
  std::int32_t ancestor = 0;

  /// False only if it certainly cannot read what the file holds.
  [[nodiscard]] bool may_read() const;
};

class Threads {
 public:
  explicit Threads(int proc) : proc_(proc) {}

  Call call_of(pid_t thread);
  /// The exec of `path`, with its arguments as they are in the thread's memory.
  Opened program_of(pid_t thread, const Call& call, std::string path);
  /// Call this when a command ends, as what it leaves running gets another parent.
  void forget() { known_.clear(); }

 private:
  struct Known {
    /// Its /proc/TID/syscall. That cannot be read once the thread has gone, even if another has its id.
    base::Fd call;
    std::int32_t ancestor = 0;
    /// Its last exec.
    std::array<std::uint64_t, 6> exec_arguments{};
    std::vector<std::string> argv{};
  };

  [[nodiscard]] std::int32_t find_ancestor(pid_t thread) const;

  int proc_;
  std::map<pid_t, Known> known_;
};

}  // namespace pinfold::recorder
