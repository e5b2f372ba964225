// Asking init to start a plan's program.
#pragma once

#include <optional>

#include "policy/plan.hpp"
#include "supervisor/codeact/channel.hpp"
#include "supervisor/sandboxes/init_link.hpp"

namespace pinfold::supervisor {

/// Our ends of its pipes. `errors` is empty if the streams are merged, and `input` if it has no stdin.
/// With a terminal all are, as init makes that.
struct Pipes {
  base::Fd input;
  base::Fd output;
  base::Fd errors;
};

struct SpawnOptions {
  bool lasting = false;
  const base::Filter& deny_writes;
  /// For code.
  CodeChannel* channel = nullptr;
  TtySize tty_size{};
  init::Deadline deadline{};
  /// Set for an interpreter that is started ahead: what it should import meanwhile.
  std::optional<policy::Texts> preload{};
};

/// Nothing if init certainly did not get the request.
std::optional<Pipes> spawn_on(InitLink& init, const policy::Plan& plan, const SpawnOptions& options);

/// {read end, write end}. The mode lets a command, whose uid is not ours, reopen its end as /dev/stdout.
std::pair<base::Fd, base::Fd> make_pipe();

}  // namespace pinfold::supervisor
