// One command or one file transfer, on the channel that it came by.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/init/open_drafts.hpp"
#include "isolation/init/pid_reserve.hpp"
#include "isolation/init/spawn.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

struct Context {
  OomBias oom_bias;
  /// Set if init is the sandbox's root: the uid that a task has unless it names a user.
  std::optional<std::string> own_user;
  /// This process is a reaper in a lasting sandbox.
  bool lasting = false;
  /// The IPC namespace is this sandbox's alone, and not the host's.
  bool own_ipc = false;
  /// Only a lasting sandbox with a limit on pids has one.
  PidReserve* pid_reserve = nullptr;
  /// Every lasting sandbox has one.
  OpenDrafts* open_drafts = nullptr;
};

void send_event(int channel, const Event& event, const std::vector<int>& fds = {});

/// Sends exactly one of `Fault`, `StartFailed`, `Ended` and `Transferred`.
void run_task(int channel, const Request& request, std::vector<base::Fd> fds, const Context& context);

}  // namespace pinfold::init
