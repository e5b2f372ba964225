// From what was observed of a command to how it ended. Nothing here touches the system.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/run/signs.hpp"
#include "supervisor/sandbox/counters.hpp"
#include "supervisor/sandbox/disk_meter.hpp"
#include "supervisor/sandbox/init_link.hpp"

namespace pinfold::supervisor {

struct Observed {
  /// Init was sent the command.
  bool dispatched = false;
  /// It is set in a lasting sandbox.
  std::optional<std::uint64_t> generation;
  /// Its lasting sandbox was being stopped.
  bool halted = false;
  InitState init;
  /// The first reason that the supervisor had to end the call.
  std::optional<Status> cancelled_as;
  /// It had not ended by itself when the supervisor acted on that reason.
  bool cut_short = false;
  policy::Deadline deadline;
  /// By the supervisor's clock, for when init never says.
  double seconds = 0;
  Reading reading;
  /// Nothing else was running in its sandbox, so all that the kernel counted there is its own.
  bool alone = true;
  /// Of the kills in `reading`, how many other commands have answered for.
  std::uint64_t others_kills = 0;
  DiskFinding disk;
  /// It was killed for that.
  bool stopped_for_disk = false;
  Signs signs;
  /// The end of its stdout, and then that of its stderr. It is empty unless the command failed, or shows a
  /// refused write.
  std::string last_output;
  init::Evidence evidence;
  /// Git's settings and hooks in its workspace are read-only.
  bool guards_git = false;
  /// The workspace is only a part of a work tree.
  bool repository_above = false;
  /// Init's CPU time is of an interpreter's whole life, not of this call.
  bool shared_process = false;
  std::vector<NetworkRefusal> network_refusals;
  std::string why_not_redirected;
};

/// What code in a context has said of its own end.
struct ContextEnd {
  /// Its interpreter is kept for the next call.
  bool kept = false;
  bool raised = false;
  /// How long after its start it said that it was done.
  std::optional<double> done_after;
};

/// In a context no process need end, so this makes the code's end stand for one.
void end_in_context(Observed& observed, const ContextEnd& end);

/// Whether a kill for memory, which the kernel counts for a whole sandbox, is laid to this command.
bool answers_for_a_kill(const policy::Plan& plan, const Observed& observed);

/// All of the result but its id, its output and what its code gave.
ExecResult classify(const policy::Plan& plan, const Observed& observed);

}  // namespace pinfold::supervisor
