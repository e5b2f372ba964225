// A command from its request to its result: it is admitted, run, rendered and recorded.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "supervisor/calls/admission.hpp"
#include "supervisor/calls/change_methods.hpp"
#include "supervisor/calls/metrics.hpp"
#include "supervisor/code/contexts.hpp"

namespace pinfold::supervisor {

/// A command in hand, for `server.status` and `server.kill`.
struct CommandEntry {
  /// The redacted start of what it runs. A worker makes it when it is first asked for.
  struct Summary {
    std::once_flag made;
    std::string text;
  };

  Job& job;
  const Decision& decision;
  loop::Clock::time_point arrival = loop::Clock::now();
  bool awaiting_approval = false;
  bool has_run = false;
  std::shared_ptr<Summary> summary = std::make_shared<Summary>();
};

class Commands {
 public:
  /// `deny_writes` is the filter for commands whose writes are denied.
  Commands(Admission& admission, Approvals& approvals, ChangeMethods& changes, Pool& pool,
           Templates& templates, Registry& registry, Log& log, Refusals& refusals, ArtifactStore& artifacts,
           Tally& tally, const policy::Shared& policy, base::Filter deny_writes)
      : admission_(admission),
        approvals_(approvals),
        changes_(changes),
        pool_(pool),
        templates_(templates),
        registry_(registry),
        log_(log),
        refusals_(refusals),
        artifacts_(artifacts),
        tally_(tally),
        policy_(policy),
        deny_writes_(std::move(deny_writes)) {}

  /// Throws if the command is refused, and then it never started; or if its result cannot be recorded. `step`
  /// is set if it is part of a CodeAct loop.
  loop::Task<ExecResult> execute(Job& job, ExecRequest request, Step step);

  /// The oldest is first.
  [[nodiscard]] const std::list<CommandEntry*>& in_hand() const { return in_hand_; }

 private:
  /// Leases the lasting sandbox that `request` names, if any, and returns its place in line for any context.
  std::unique_ptr<ContextTurn> get_in_line(Job& job, const ExecRequest& request);
  loop::Task<Outcome> lease_and_run(Job& job, const Decision& decision, Step step,
                                    std::unique_ptr<ContextTurn> turn);
  std::unique_ptr<Program> program_for(Job& job, const policy::Plan& plan, Step step,
                                       std::unique_ptr<ContextTurn> turn);
  loop::Task<void> lease_fresh(Job& job, const Decision& decision, Program& program);
  /// Makes the command's change set, has it approved if need be, and tells of it in `outcome`.
  loop::Task<void> settle_changes(CommandEntry& entry, Outcome& outcome);
  loop::Task<ExecResult> report(Job& job, const policy::Plan& plan, Outcome outcome);

  Admission& admission_;
  Approvals& approvals_;
  ChangeMethods& changes_;
  Pool& pool_;
  Templates& templates_;
  Registry& registry_;
  Log& log_;
  Refusals& refusals_;
  ArtifactStore& artifacts_;
  Tally& tally_;
  const policy::Shared& policy_;
  base::Filter deny_writes_;
  std::list<CommandEntry*> in_hand_;
};

/// About how much memory a result holds.
std::size_t bytes_in(const ExecResult& result);

}  // namespace pinfold::supervisor
