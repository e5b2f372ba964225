#include "supervisor/calls/commands.hpp"

#include <exception>
#include <string_view>

#include <fmt/format.h>

#include "audit/record.hpp"
#include "supervisor/sandbox/change_text.hpp"

namespace pinfold::supervisor {
namespace {

/// The members of a record that say where a command runs, and for which loop.
Json location_record(const Decision& decision, const Step& step) {
  const std::shared_ptr<Sandbox>& sandbox = decision.handle.sandbox;
  Json record = sandbox ? sandbox_record(sandbox->id(), *decision.plan->request.sandbox) : Json::object();
  if (!step.loop.empty()) record.update({{"loop", step.loop}, {"step", step.number}});
  return record;
}

}  // namespace

loop::Task<ExecResult> Commands::execute(Job& job, ExecRequest request, Step step) {
  job.controls.emplace(request, job.cancel);
  // It is fixed on arrival, so that a change of the wall clock does not move it.
  if (request.deadline_unix) job.cancel.deadline = loop::after(*request.deadline_unix - loop::unix_now());
  // This comes before any wait, so that neither a later stop nor later code for its context overtakes it.
  std::unique_ptr<ContextTurn> turn = get_in_line(job, request);
  const Admission::Decide decide = [&] { return admission_.decide_command(job, request); };
  Decision decision = co_await decide();

  CommandEntry entry{job, decision};
  const auto listed = in_hand_.insert(in_hand_.end(), &entry);
  const std::shared_ptr<void> unlist(nullptr, [this, listed](void*) { in_hand_.erase(listed); });
  if (request.code && !step.tools)
    step.tools = co_await compile_tools(request.tools, job.effort.owner, job.cancel);

  const bool needs_approval = decision.plan->confirm.has_value();
  if (needs_approval) {
    Json details = location_record(decision, step);
    details["method"] = "exec";
    // Nothing waits for a command that waits for a person.
    turn.reset();
    job.lease.reset();
    entry.awaiting_approval = true;
    co_await admission_.get_approval(job, decision, decide, std::move(details));
    entry.awaiting_approval = false;
    if (!job.cancelled()) turn = get_in_line(job, request);
  }
  if (!request.tools.empty()) job.slot.expect_to_lend();
  loop::discard(job.effort, std::exchange(request, {}));
  if (!needs_approval || !job.cancelled()) {
    co_await job.require(log_, audit::kExecStart, [&] {
      Json record = plan_record(job.caller(), *decision.plan);
      record.update(location_record(decision, step));
      return record;
    });
  }

  Outcome outcome = co_await lease_and_run(job, decision, std::move(step), std::move(turn));
  if (job.lease) co_await settle_changes(entry, outcome);
  entry.has_run = true;
  co_return co_await report(job, *decision.plan, std::move(outcome));
}

std::unique_ptr<ContextTurn> Commands::get_in_line(Job& job, const ExecRequest& request) {
  if (!request.sandbox) return nullptr;
  job.lease = std::make_unique<Lease>(registry_.find(job.caller().uid, *request.sandbox).sandbox, job.cancel);
  return request.code && request.context ? std::make_unique<ContextTurn>(job.lease->sandbox(), request)
                                         : nullptr;
}

loop::Task<Outcome> Commands::lease_and_run(Job& job, const Decision& decision, Step step,
                                            std::unique_ptr<ContextTurn> turn) {
  const policy::Plan& plan = *decision.plan;
  if (job.lease) co_await job.await_admission();
  if (turn) co_await turn->place.reach_front(job.cancel);
  const std::unique_ptr<Program> program = program_for(job, plan, std::move(step), std::move(turn));
  co_await Admission::get_turn(job, *plan.profile);
  if (!job.lease && !job.cancelled()) co_await lease_fresh(job, decision, *program);
  if (job.lease) {
    job.lease->caller = job.caller();
    job.lease->background = job.slot.connection().detached;
    co_await job.lease->secure(true, plan.timeout.seconds);
    job.lease->command = {job.id, decision.plan, &job.requester};
  }
  Run run(plan, *program, *job.controls, job.requester, job.cancel, artifacts_);
  std::exception_ptr failure;
  try {
    co_return co_await run.run(job.lease.get());
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  // There is no result to tell of them, but whatever it changed is kept all the same.
  if (job.lease) co_await job.lease->take_changes(job.id);
  std::rethrow_exception(failure);
}

loop::Task<void> Commands::settle_changes(CommandEntry& entry, Outcome& outcome) {
  Job& job = entry.job;
  const policy::Plan& plan = *entry.decision.plan;
  TakenChanges taken = co_await job.lease->take_changes(job.id);
  entry.awaiting_approval = true;
  co_await changes_.seek_approval(job, plan, taken);
  entry.awaiting_approval = false;

  ExecResult& result = outcome.result;
  result.notices.insert(result.notices.end(), taken.notices.begin(), taken.notices.end());
  if (taken.failure) {
    if (!result.error_code) result.error_code = ErrorCode::kCommandFailed;
    result.notices.push_back(fmt::format(
        "No change set could be made, so what the command changed {}: {}.",
        plan.lasting ? "is only in this sandbox, until a later command's set can take it" : "IS LOST",
        taken.failure->what()));
  }
  if (!taken.set) co_return;
  result.changes = taken.for_result();
  outcome.changes = taken.listing + (taken.outcome_unknown ? "" : describe_set(*taken.set));
}

std::unique_ptr<Program> Commands::program_for(Job& job, const policy::Plan& plan, Step step,
                                               std::unique_ptr<ContextTurn> turn) {
  if (!plan.request.code) return std::make_unique<Program>(plan, deny_writes_, job.effort);
  ToolHost host{.requester = job.requester,
                .log = log_,
                .refusals = refusals_,
                .policy = policy_,
                .confirm =
                    [this, &job, &plan](std::string id, const policy::Profile& profile, Json details,
                                        loop::Cancellation& cancel) {
                      const loop::Effort effort{job.effort.owner, job.effort.bytes + rough_bytes(details)};
                      return approvals_.confirm(
                          job.requester, {std::move(id), plan, profile, std::move(details), effort}, cancel);
                    },
                .set_waiting = [&job](bool waiting) { job.slot.set_lending(waiting); }};
  if (turn)
    return std::make_unique<ContextProgram>(std::move(turn), plan, deny_writes_, job.effort, templates_,
                                            std::move(host), job.id, std::move(step), job.cancel);
  return std::make_unique<CodeProgram>(plan, deny_writes_, job.effort, templates_, std::move(host), job.id,
                                       std::move(step), job.cancel);
}

loop::Task<void> Commands::lease_fresh(Job& job, const Decision& decision, Program& program) {
  Requester& requester = job.requester;
  co_await pool_.await_room(job.caller().uid, job.cancel);
  if (job.cancelled()) co_return;
  Pool::Order order{decision.plan, job.caller(), [&requester] { return requester.connection(); }};
  order.warmup = co_await program.warmup(order);
  if (job.cancelled()) co_return;
  job.lease = co_await pool_.lease(order, job.cancel);
  if (job.cancelled()) co_return;
  Json origin;
  origin["caller"] = caller_json(job.caller());
  origin["exec"] = job.id;
  co_await job.lease->sandbox().open(*decision.plan, std::move(origin), requester.connection());
}

loop::Task<ExecResult> Commands::report(Job& job, const policy::Plan& plan, Outcome outcome) {
  outcome.result.id = job.id;
  co_await job.await_client(bytes_to_render(outcome));
  ExecResult result = co_await render(std::move(outcome), plan, artifacts_, job.effort.owner);
  tally_.add(result, job.caller().uid, plan.profile->name);
  const std::string_view what_happened = result.started ? "the command ran" : "the command did not run";
  const std::size_t hashed_bytes = result.result ? result.result->size() : 0;
  try {
    co_await job.conclude(
        log_, audit::kExecResult, [&result] { return result_record(result); },
        ErrorCode::kCommandOutcomeUnknown, what_happened, hashed_bytes);
  } catch (const Error&) {
    job.withheld = std::move(result);
    throw;
  }
  co_return result;
}

std::size_t bytes_in(const ExecResult& result) {
  std::size_t bytes = result.body.size() + (result.result ? result.result->size() : 0);
  for (const StreamResult* stream : {&result.stdout_stream, &result.stderr_stream})
    bytes += stream->text.size() * (stream->data ? 2 : 1);
  return bytes;
}

}  // namespace pinfold::supervisor
