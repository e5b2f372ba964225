// From what was observed of a call to its result.
#pragma once

#include <optional>

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/artifacts/store.hpp"
#include "supervisor/exec/output_pump.hpp"
#include "supervisor/sandboxes/counters.hpp"
#include "supervisor/sandboxes/init_link.hpp"

namespace pinfold::supervisor {

struct Observed {
  /// Init was sent the command.
  bool dispatched = false;
  /// Set in a lasting sandbox.
  std::optional<std::uint64_t> generation;
  /// Its lasting sandbox was being stopped.
  bool halted = false;
  InitState init;
  /// The first reason that the supervisor had to end the call.
  std::optional<Status> stopped_as;
  DeadlineSource deadline_source = DeadlineSource::kPolicy;
  /// By the supervisor's clock, for when init never says.
  double seconds = 0;
  Reading reading;
  /// Nothing else was running in its sandbox, so all that the kernel counted there is its own.
  bool alone = true;
  /// Of the kills in `reading`, how many other commands have answered for.
  std::uint64_t others_kills = 0;
  Signs signs;
  /// Init's CPU time is of an interpreter's whole life, not of this call.
  bool shared_process = false;
  std::optional<std::string> stock;
  std::vector<NetworkRefusal> network_refusals;

  /// For code in a context. If that `stays`, no process has ended, and the code's end stands for one.
  void in_context(bool stays, bool raised, bool stopped);
};

/// All of the result but its id and output.
ExecResult judge(const policy::Plan& plan, const Observed& observed);

/// Adds the streams and the body, saving a long body for `owner`.
void add_output(ExecResult& result, OutputPump::Output out, OutputPump::Output err, const policy::Plan& plan,
                ArtifactStore& store, std::uint32_t owner);

}  // namespace pinfold::supervisor
