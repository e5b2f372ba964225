// A tool's process, which ends with all that it started if this program gives up or is killed.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::image {

/// A reaper stands between this process and the tool, because a build's steps leave the tool's session and
/// may outlive it. The reaper is a fork, so there must be no other thread.
class ToolProcess {
 public:
  /// `output` and `errors` become its stdout and stderr. It has no stdin and no terminal, so it cannot
  /// prompt.
  ToolProcess(std::vector<std::string> argv, std::vector<std::string> environment, int output, int errors);
  ToolProcess(const ToolProcess&) = delete;
  ToolProcess& operator=(const ToolProcess&) = delete;
  /// Unless `wait` came first, it ends the tool, and waits for that.
  ~ToolProcess();

  /// This descriptor is readable once the tool has ended.
  [[nodiscard]] int ended() const { return pidfd_.get(); }
  /// Returns the exit code, or 128+N for signal N.
  int wait();

 private:
  pid_t reaper_ = 0;
  base::Fd pidfd_;
  /// The reaper ends the tool when this pipe closes.
  base::Fd lifeline_;
};

}  // namespace pinfold::image
