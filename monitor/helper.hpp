#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/fd.hpp"

namespace pinfold::monitor {

/// One of the programs beside this one, with an empty environment and a channel to the monitor as its stdin.
/// A helper ends when that channel closes, and so cannot outlive the monitor.
class Helper {
 public:
  explicit Helper(const std::string& name);
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper();

  [[nodiscard]] pid_t pid() const;
  [[nodiscard]] int channel() const { return channel_.get(); }
  /// Readable once it has exited.
  [[nodiscard]] int pidfd() const { return pidfd_.get(); }

  /// Tells it to stop, and returns at once.
  void hang_up() const;
  /// Closes the channel and waits, killing it if it takes too long. Returns whether it exited with 0.
  bool stop() noexcept;

 private:
  struct Process;

  std::string name_;
  base::Fd channel_;
  std::unique_ptr<Process> process_;
  base::Fd pidfd_;
};

}  // namespace pinfold::monitor
