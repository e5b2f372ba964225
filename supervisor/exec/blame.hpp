// Whose a limit was that the kernel enforced while a command ran, and whether it was enforced on that
// command. The kernel counts for a whole sandbox, and names no process.
#pragma once

#include "supervisor/exec/report.hpp"

namespace pinfold::supervisor {

enum class Hit : std::uint8_t {
  /// Nothing shows that a process of this command's met such a limit.
  kNone,
  kOwnLimit,
  /// A process in its sandbox met one, and it may have been this command's.
  kPerhaps,
  /// A limit on the daemon, or the host's own.
  kOuterLimit,
};

Hit memory_hit(const policy::Plan& plan, const Observed& observed);
Hit pids_hit(const policy::Plan& plan, const Observed& observed);

}  // namespace pinfold::supervisor
