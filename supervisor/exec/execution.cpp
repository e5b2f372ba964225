#include "supervisor/exec/execution.hpp"

#include <sys/sysmacros.h>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"
#include "supervisor/audit/records.hpp"
#include "supervisor/errors.hpp"
#include "supervisor/exec/blame.hpp"
#include "supervisor/ids.hpp"

namespace pinfold::supervisor {
namespace {

using loop::Clock;
using loop::Task;

/// How long init has to end a command before force is used.
constexpr double kStopSeconds = (init::kGraceMs + init::kReapMs + 250) / 1000.0;
constexpr double kDestroySeconds = 5;
/// A command that takes longer has its sandbox replaced in stock while it runs.
constexpr double kRefillSeconds = 0.02;

/// The supervisor interrupts a context itself, as only it hears that the code is done. Init does so this much
/// later.
constexpr double kContextMarginSeconds = 0.25;
constexpr const char* kGitIsReadOnly =
    "Git's settings and hooks in the workspace are read-only, as the host's git would run what they name. "
    "For one command use `git -c NAME=VALUE`; to change or remove them, use the permit 'git' (--permit git).";

double seconds_of(Clock::duration span) { return std::chrono::duration<double>(span).count(); }

}  // namespace

Execution::Execution(Services& services, Requester& requester, ExecRequest request, Step step)
    : Job(services, requester),
      request_(std::move(request)),
      plan_(decide(request_)),
      step_(std::move(step)),
      stdout_(Stream::kStdout, plan_, requester, services.artifacts),
      stderr_(Stream::kStderr, plan_, requester, services.artifacts) {
  if (request_.code && !step_.tools) step_.tools = compile_tools(request_.tools);
  if (request_.deadline_unix) task_end_ = loop::after(*request_.deadline_unix - loop::unix_now());
  if (request_.stdin_data) stdin_.write(*request_.stdin_data, [](bool) {});
  if (!request_.stdin_open) stdin_.close();
  listed_ = services.commands.insert(services.commands.end(), this);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Execution::~Execution() {
  services_.commands.erase(listed_);
  stdin_.abandon();
  code_.reset();
  if (kind_) services_.stock.retire(std::move(fresh_), std::move(*kind_), requester_.connection());
}

policy::Plan Execution::decide(ExecRequest request) {
  const policy::Caller& caller = requester_.caller();
  if (!request.sandbox) return policy::decide(services_.policy, services_.gaps, caller, std::move(request));
  const Handle handle = services_.sandboxes.find(caller.uid, *request.sandbox);
  handle.sandbox->check_usable();
  lasting_ = handle.sandbox;
  return policy::decide_within(services_.policy, caller, lasting_->plan(), handle.rights, std::move(request));
}

Json Execution::place_record() const {
  Json record = lasting_ ? sandbox_record(lasting_->id(), *plan_.request.sandbox) : Json::object();
  if (!step_.loop.empty()) record.update({{"loop", step_.loop}, {"step", step_.number}});
  return record;
}

Task<ExecResult> Execution::run() {
  const bool asks = plan_.confirm.has_value();
  if (asks) {
    Json details = place_record();
    details["method"] = "exec";
    awaiting_approval_ = true;
    co_await get_approval(plan_, [this] { return decide(request_); }, std::move(details));
    awaiting_approval_ = false;
  }
  request_ = {};
  timeout_seconds_ = plan_.timeout.seconds;
  if (!asks || !stopped()) {
    services_.log.require(audit::kExecStart, id(), [this] {
      Json record = plan_record(requester_.caller(), plan_);
      record.update(place_record());
      return record;
    });
  }
  InitLink* init = nullptr;
  if (plan_.request.context) {
    init = co_await get_context();
  } else if (lasting_) {
    init = co_await get_reaper(lasting_, *plan_.profile, Access::kRuns, nullptr);
  } else {
    init = co_await get_fresh_sandbox();
    if (init != nullptr) co_await equip_fresh_sandbox(*init);
    if (stopped()) init = nullptr;
  }
  if (init != nullptr) {
    const std::uint64_t refused = egress() != nullptr ? egress()->refused() : 0;
    co_await run_on(*init);
    if (egress_) co_await egress_->finish(wakeup_);
    if (egress() != nullptr) observed_.network_refusals = egress()->refusals_since(refused);
  } else {
    observed_.stopped_as = stopped_as_;
    observed_.deadline_source = stopped_as_ == Status::kTimedOut && task_end_ && *task_end_ <= Clock::now()
                                    ? DeadlineSource::kDeadlineUnix
                                    : plan_.timeout.source;
  }
  stdin_.abandon();
  OutputPump::Output out = stdout_.finish();
  OutputPump::Output err = stderr_.finish();
  observed_.signs = out.signs.with(err.signs);
  if (lasting_) leave_sandbox(out, err);
  explain_read_only_git();
  co_await check_workspace();
  if (requester_.behind()) fresh_.reset();
  co_await await_client();
  co_return report(std::move(out), std::move(err));
}

Task<void> Execution::equip_fresh_sandbox(InitLink& init) {
  co_await secure(fresh_->sandbox.safeguards(), true);
  if (stopped() || plan_.network != Network::kAllow) co_return;
  egress_ = std::make_unique<Egress>(services_.log, plan_, origin_record(requester_.caller(), "exec", id()),
                                     [this] { wakeup_.notify(); });
  co_await egress_->start(services_.helpers, init, requester_.connection(), wakeup_);
}

void Execution::explain_read_only_git() {
  if (!observed_.signs.refused_write || !observed_.signs.names_git) return;
  if ((lasting_ ? lasting_->safeguards() : fresh_->sandbox.safeguards())->guards_git())
    notices_.emplace_back(kGitIsReadOnly);
}

void Execution::leave_sandbox(OutputPump::Output& out, OutputPump::Output& err) {
  if (context_info_ && !context_info_->lost)
    (*context_)->outputs = {std::move(out.still_open), std::move(err.still_open)};
  if (context_info_ && context_info_->lost) (*context_)->forget();
  context_.reset();
  if (observed_.init.ended && observed_.init.ended->left_running > 0) lasting_->note_services();
  lasting_->safeguards()->set_services(lasting_->has_services() || lasting_->contexts().count_alive() > 0);
  const Hit memory = memory_hit(plan_, observed_);
  if (memory == Hit::kOwnLimit || memory == Hit::kOuterLimit) ++lasting_->explained_kills();
  lasting_->drain(std::move(out.still_open));
  lasting_->drain(std::move(err.still_open));
}

ExecResult Execution::report(OutputPump::Output out, OutputPump::Output err) {
  ExecResult result = judge(plan_, observed_);
  result.id = id();
  result.context = context_info_;
  result.notices.insert(result.notices.end(), notices_.begin(), notices_.end());
  if (code_) code_->add_to(result);
  add_output(result, std::move(out), std::move(err), plan_, services_.artifacts, requester_.caller().uid);
  services_.tally.add(result);
  try {
    conclude(
        audit::kExecResult, [&result] { return result_record(result); }, ErrorCode::kCommandOutcomeUnknown,
        result.started ? "the command ran" : "the command did not run");
  } catch (const Error&) {
    withheld = std::move(result);
    throw;
  }
  return result;
}

Json Execution::status() {
  constexpr std::size_t kSummaryChars = 200;
  const ExecRequest& request = plan_.request;
  if (!summary_) {
    const policy::Redactor& redactor = services_.log.redactor();
    summary_ = base::first_chars(request.argv.empty()
                                     ? redactor.redact(request.command ? *request.command : *request.code)
                                     : base::shell_words(redactor.redact(request.argv)),
                                 kSummaryChars);
  }
  const char* state = has_turn() || observed_.dispatched ? "running" : "queued";
  return {{"id", id()},
          {"caller_uid", owner()},
          {"state", awaiting_approval_ ? "awaiting_approval" : state},
          {"backend", name_of(plan_.backend)},
          {"profile", plan_.profile->name},
          {"sandbox", lasting_ ? Json(lasting_->id()) : Json()},
          {"age_seconds", seconds_of(Clock::now() - arrival_)},
          {"summary", *summary_}};
}

void Execution::stop(Status status) {
  stdin_.withhold_end();
  if (code_) code_->tools().stop_taking();
  Job::stop(status);
}

void Execution::resume() {
  stdout_.resume();
  stderr_.resume();
  if (code_) code_->resume();
  Job::resume();
}

Task<InitLink*> Execution::get_fresh_sandbox() {
  co_await get_turn(*plan_.profile);
  if (stopped()) co_return nullptr;
  const loop::Callback on_change = [this] { wakeup_.notify(); };
  kind_ = services_.stock.kind_for(plan_, requester_.caller());
  if (kind_) {
    fresh_ = services_.stock.take(*kind_, plan_);
    refill_.at(loop::after(kRefillSeconds),
               [this] { services_.stock.refill(*kind_, requester_.connection()); });
  }
  if (fresh_) {
    fresh_->on_change = on_change;
    co_await await_built();
    if (stopped()) co_return nullptr;
    if (!fresh_->sandbox.spoilt()) {
      observed_.stock = fresh_->pipes ? "interpreter" : "sandbox";
      co_return &fresh_->sandbox.init();
    }
    services_.stock.spoil(*kind_);
  }
  fresh_ = std::make_unique<Fresh>(services_.helpers, plan_, requester_.connection(), on_change);
  co_await await_built();
  co_return stopped() ? nullptr : &fresh_->sandbox.init();
}

Task<void> Execution::await_built() {
  const Sandbox& sandbox = fresh_->sandbox;
  const bool in_time = co_await wait_for([&sandbox] { return !sandbox.building(); }, sandbox.patience());
  if (!in_time) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        fmt::format("the sandbox was not ready in {} s; is a file system hanging?", sandbox.patience()));
  }
}

Task<InitLink*> Execution::get_context() {
  const ExecRequest& request = plan_.request;
  co_await join(lasting_, false);
  if (stopped()) co_return nullptr;
  const Context::Use& context = context_.emplace(
      lasting_->contexts().find_or_add(*request.sandbox, *request.language, *request.context),
      [this] { wakeup_.notify(); });
  co_await wait_for([&context] { return context.first(); }, loop::kForever);
  co_await get_turn(*plan_.profile);
  co_await secure(lasting_->safeguards(), true);
  if (stopped()) co_return nullptr;

  const std::uint64_t generation = lasting_->revive();
  if (context->alive() && request.reset_context) {
    context->reaper->send(init::Stop{});
    co_await wait_for([&context] { return !context->alive(); }, lasting_->patience());
  }
  const bool fresh = request.reset_context || !context->alive() || context->generation != generation;
  if (fresh) {
    base::Fd reaper = co_await open_reaper(*lasting_);
    if (stopped()) co_return nullptr;
    context->begin(std::move(reaper), plan_, generation);
  }
  context->check_fits(plan_);
  context_info_ = {.name = *request.context, .fresh = fresh, .lost = true};
  co_return &*context->reaper;
}

policy::Deadline Execution::deadline() {
  return policy::earliest({plan_.timeout.seconds + credit_, plan_.timeout.source},
                          task_end_ ? std::optional(seconds_of(*task_end_ - start_)) : std::nullopt);
}

init::Deadline Execution::deadline_for_init(bool restart) {
  const double left =
      deadline().seconds - seconds_of(Clock::now() - start_) + (context_ ? kContextMarginSeconds : 0);
  return {.microseconds = static_cast<std::uint64_t>(std::clamp(left, 0.0, loop::kForever) * 1e6),
          .restart = restart,
          .interrupt = context_ && plan_.request.language == Language::kPython};
}

Task<void> Execution::await_end(InitLink& init, std::function<bool()> over) {
  const auto credit = [this] { return code_ ? code_->tools().approval_seconds() : 0.0; };
  do {
    if (credit() != credit_) {
      credit_ = credit();
      init.send(deadline_for_init(false));
    }
    observed_.deadline_source = deadline().source;
    co_await wakeup_.until([&] { return stopped() || over() || credit() != credit_; },
                           loop::after(deadline().seconds - seconds_of(Clock::now() - start_)));
  } while (credit() != credit_ && !stopped() && !over());
}

bool Execution::is_alone() {
  const std::size_t own = context_ && (*context_)->alive() ? 1 : 0;
  return !lasting_ ||
         (member_->alone() && !lasting_->has_services() && lasting_->contexts().count_alive() == own);
}

/// The supervisor may hear late that the code is done, so the time is the code's own word. It can gain
/// nothing by that, as init ends it soon after the deadline anyway.
void Execution::end_in_context(InitLink& reaper, bool stays, bool stopped) {
  const double said = code_->ended_at().value_or(0) - seconds_of(start_.time_since_epoch());
  const bool knows_when = code_->stays() && said >= 0 && said <= observed_.seconds;
  if (knows_when) observed_.seconds = said;
  const bool late = knows_when && said > deadline().seconds;
  if (late && !observed_.stopped_as) observed_.stopped_as = Status::kTimedOut;
  // Init may have ended a context whose code was done, for want of word from the supervisor.
  const bool done = stays || (knows_when && observed_.init.ended && observed_.init.ended->timed_out);
  const bool in_time =
      knows_when && !late && observed_.stopped_as.value_or(Status::kTimedOut) == Status::kTimedOut;
  observed_.in_context(done, code_->raised(), late || (stopped && !in_time));
  if (!stays) return;
  context_info_->lost = false;
  reaper.send(init::Deadline{});
}

Task<bool> Execution::interrupt(InitLink& reaper) {
  // Node cannot be made to give up code that is waiting.
  if (!context_ || plan_.request.language != Language::kPython || member_->interrupted() ||
      !reaper.send(init::Interrupt{}))
    co_return false;
  const InitState& state = reaper.state();
  const std::function<bool()> idle = [this, &state] { return code_->stays() && state.halts_owed == 0; };
  co_await wakeup_.until([&] { return idle() || state.settled(); }, loop::after(init::kGraceMs / 1000.0));
  co_return idle() && !state.settled() && state.halted_cleanly && !code_->busy();
}

Task<void> Execution::run_on(InitLink& init) {
  if (lasting_) observed_.generation = lasting_->revive();
  const Reading before = fresh_ && fresh_->baseline ? *fresh_->baseline : read_counters();
  const std::uint64_t explained = lasting_ ? lasting_->explained_kills() : 0;
  observed_.alone = is_alone();
  start_ = Clock::now();
  dispatch(init);
  running_on_ = &init;
  const std::function<bool()> settled = [&init] { return init.state().settled(); };
  const std::function<bool()> over = [this, &init] {
    return init.state().settled() || (context_ && init.state().started && code_->stays());
  };
  const std::function<bool()> begun = [&init] { return init.state().started || init.state().settled(); };
  co_await await_end(init, begun);
  notice_start(init);
  co_await await_end(init, over);
  const bool ended_itself = over();
  bool context_stays = ended_itself && !settled();
  if (!ended_itself) {
    stop(Status::kTimedOut);
    context_stays = co_await interrupt(init);
  }
  if (!ended_itself && !context_stays) {
    // When the whole sandbox is being stopped, it is killed without ceremony.
    if (!member_ || !member_->interrupted()) init.send(init::Stop{});
    co_await wakeup_.until(settled, loop::after(lasting_ ? lasting_->patience() : kStopSeconds));
  }
  running_on_ = nullptr;
  notice_start(init);
  if (code_) code_->finish();
  observed_.init = init.state();
  observed_.stopped_as = stopped_as_;
  observed_.halted = member_ && member_->interrupted();
  observed_.seconds = seconds_of(Clock::now() - start_);
  observed_.reading = since(before, read_counters());
  observed_.alone = observed_.alone && (!member_ || member_->alone());
  if (lasting_) observed_.others_kills = lasting_->explained_kills() - explained;
  if (context_) end_in_context(init, context_stays, !ended_itself);
  if (const auto& failed = observed_.init.failed) throw refusal(failed->cause, failed->message);
  if (const auto& ended = observed_.init.ended; !observed_.init.start_failed && !(ended && ended->clean))
    co_await end_by_force();
}

/// No result leaves while a process of the command could still be acting.
Task<void> Execution::end_by_force() {
  if (lasting_) {
    if (!observed_.halted) {
      lasting_->tell("sandbox.stop", "a command's processes could not be ended alone");
      lasting_->begin_stop(std::nullopt);
    }
    co_await lasting_->await_stop(false);
  } else {
    fresh_->sandbox.destroy();
    co_await wakeup_.until([this] { return fresh_->sandbox.destroyed(); }, loop::after(kDestroySeconds));
  }
}

void Execution::notice_start(InitLink& init) {
  if (!init.state().started || std::exchange(start_noticed_, true)) return;
  requester_.on_started();
  if (!plan_.request.tty) return;
  try {
    base::Fd master = init.take_descriptor();
    // Any other kind of file could block when read.
    const struct stat status = base::status_of(master.get());
    base::codec::require(S_ISCHR(status.st_mode) && status.st_rdev == makedev(5, 2));
    base::Fd keyboard(base::check(::fcntl(master.get(), F_DUPFD_CLOEXEC, 0), "dup"));
    stdout_.attach(std::move(master));
    if (resized_since_dispatch_) stdout_.resize(tty_size_);
    if (plan_.request.stdin_data || plan_.request.stdin_open) stdin_.attach(std::move(keyboard), true);
  } catch (const base::Failure&) {
    stop(Status::kEnvironmentInterrupted);
  }
}

bool Execution::signal(int number) {
  return running_on_ != nullptr && !stopped() && running_on_->send(init::Signal{number});
}

void Execution::resize(TtySize size) {
  if (!plan_.request.tty) throw Error(ErrorCode::kInvalidRequest, "that command has no tty");
  tty_size_ = size;
  resized_since_dispatch_ = observed_.dispatched;
  stdout_.resize(size);
}

void Execution::dispatch(InitLink& init) {
  std::optional<Pipes> pipes;
  CodeChannel* channel = nullptr;
  if (context_) {
    channel = &*(*context_)->channel;
    auto& [out, err] = (*context_)->outputs;
    if (!context_info_->fresh) pipes = {.output = std::move(out), .errors = std::move(err)};
  } else if (fresh_ && fresh_->pipes) {
    channel = &*fresh_->channel;
    pipes = std::move(fresh_->pipes);
    observed_.shared_process = true;
  } else if (plan_.request.code) {
    channel = &channel_.emplace();
  }
  if (pipes) init.send(deadline_for_init(true));  // Before the code, which starts as soon as it is sent.
  if (channel != nullptr)
    code_.emplace(services_, requester_, plan_, id(), step_, *channel, [this] { wakeup_.notify(); });
  if (!pipes)
    pipes = spawn_on(init, plan_,
                     {.lasting = lasting_ != nullptr,
                      .deny_writes = services_.deny_writes,
                      .channel = channel,
                      .tty_size = tty_size_,
                      .deadline = deadline_for_init(false)});
  // If a reaper could not be forked, its channel is closed already, and holds the reason.
  if (!pipes && !lasting_)
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox was lost before the command");
  observed_.dispatched = pipes.has_value();
  if (!pipes) return;
  if (pipes->output) stdout_.attach(std::move(pipes->output));
  if (pipes->errors) stderr_.attach(std::move(pipes->errors));
  if (pipes->input) stdin_.attach(std::move(pipes->input));
}

}  // namespace pinfold::supervisor
