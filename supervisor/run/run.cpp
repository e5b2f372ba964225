#include "supervisor/run/run.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <exception>
#include <utility>

#include <fmt/format.h>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/run/body.hpp"
#include "supervisor/run/file_obstacles.hpp"
#include "supervisor/run/obstacles.hpp"

namespace pinfold::supervisor {
namespace {

/// Any other kind of file could block when it is read.
bool is_terminal_master(int fd) {
  constexpr unsigned kPtmxMajor = 5;
  constexpr unsigned kPtmxMinor = 2;
  const struct stat status = base::status_of(fd);
  return S_ISCHR(status.st_mode) && status.st_rdev == makedev(kPtmxMajor, kPtmxMinor);
}

std::size_t bytes_of(const std::vector<CodeOutput>& outputs) {
  std::size_t bytes = 0;
  for (const CodeOutput& output : outputs)
    bytes += output.text.size() + output.rows.value_or("").size() + (output.data ? output.data->size() : 0);
  return bytes;
}

/// Content stays in the result only while that is small.
void save_large_outputs(std::vector<CodeOutput>& outputs, ArtifactStore& store, std::uint32_t owner) {
  constexpr std::size_t kMostInlineBytes = 256 << 10;
  std::size_t room = 4 * kMostInlineBytes;
  for (CodeOutput& output : outputs) {
    if (!output.data) continue;
    if (output.data->size() <= std::min(room, kMostInlineBytes)) {
      room -= output.data->size();
      continue;
    }
    try {
      ArtifactStore::Writer writer(store, owner, "output", output.media_type.value_or(""), true);
      writer.append(*output.data);
      output.artifact = writer.commit();
    } catch (const base::Failure& failure) {
      output.artifact_error = failure.what();
    }
    output.data.reset();
  }
}

Body add_streams(Outcome& outcome, const policy::Plan& plan) {
  ExecResult& result = outcome.result;
  const ExecRequest& request = plan.request;
  Captured out = std::move(outcome.outputs[0].capture).finish();
  Captured err = std::move(outcome.outputs[1].capture).finish();
  fit_in_one_line(out, err, request.exact_bytes, plan.max_chars,
                  (result.result ? 3 * result.result->size() : 0) + (3 * bytes_of(result.outputs)));
  const auto stream_of = [&request](const Captured& captured, const Output& output) {
    StreamResult stream = to_stream_result(captured, request.exact_bytes);
    stream.artifact = output.artifact;
    stream.artifact_error = output.artifact_error;
    return stream;
  };
  result.stdout_stream = stream_of(out, outcome.outputs[0]);
  result.stderr_stream = stream_of(err, outcome.outputs[1]);
  Body body = render_body(result, out, err);
  body.summary += outcome.changes;
  if (request.code && result.status == Status::kStartFailed) {
    body.summary += fmt::format(
        "The {} interpreter, {}, is missing from this sandbox or cannot be run. Nothing is installed "
        "automatically.\n",
        name_of(*request.language), base::printable(*request.interpreter));
  }
  return body;
}

void save_body(ExecResult& result, ArtifactStore& store, std::uint32_t owner) {
  try {
    ArtifactStore::Writer writer(store, owner, "body", "text/plain; charset=utf-8", true);
    writer.append(result.body);
    result.artifact = writer.commit();
  } catch (const base::Failure& failure) {
    result.artifact_error = failure.what();
  }
}

}  // namespace

Controls::Controls(const ExecRequest& request, const loop::Cancellation& cancel)
    : cancel_(cancel), stdin_(cancel), stdin_open_(request.stdin_open) {
  if (request.tty) tty_size_ = request.tty_size.value_or(TtySize{});
  if (!stdin_open_) stdin_.close();
}

bool Controls::signal(int number) {
  return running_on_ != nullptr && !cancel_.requested() && running_on_->send(init::Signal{number});
}

void Controls::resize(TtySize size) {
  if (!tty_size_) invalid("that command has no tty");
  tty_size_ = size;
  if (screen_ == nullptr) return;
  resized_ = true;
  screen_->resize(size);
}

Run::Run(const policy::Plan& plan, Program& program, Controls& controls, Requester& requester,
         loop::Cancellation& cancel, ArtifactStore& store)
    : plan_(plan),
      program_(program),
      controls_(controls),
      requester_(requester),
      cancel_(cancel),
      pumps_{OutputPump(Stream::kStdout, plan, requester, store),
             OutputPump(Stream::kStderr, plan, requester, store)} {}

Run::~Run() { controls_.stdin_.abandon(); }

loop::Task<Outcome> Run::run(Lease* lease) {
  InitLink* init = nullptr;
  if (!cancel_.requested()) co_await begin_metering(lease->sandbox());
  if (!cancel_.requested()) co_await begin_recording(*lease);
  if (!cancel_.requested()) init = co_await program_.prepare(*lease);
  if (init != nullptr && !cancel_.requested()) {
    co_await run_on(*lease, *init);
  } else {
    observed_.cancelled_as = cancel_.status();
    const bool task_is_over =
        cancel_.status() == Status::kTimedOut && cancel_.deadline && *cancel_.deadline <= loop::Clock::now();
    observed_.deadline.source = task_is_over ? DeadlineSource::kDeadlineUnix : plan_.timeout.source;
  }
  controls_.stdin_.abandon();
  std::array pipes{pumps_[0].detach(), pumps_[1].detach()};
  observed_.signs = pumps_[0].signs().with(pumps_[1].signs());

  Outcome outcome{classify(plan_, observed_)};
  if (outcome.result.error_code || observed_.signs.refused_write)
    observed_.last_output = fmt::format("{}\n{}", pumps_[0].ending(), pumps_[1].ending());
  name_obstacles(plan_, observed_, outcome.result);
  outcome.result.notices.insert(outcome.result.notices.end(), plan_.warned.begin(), plan_.warned.end());
  if (lease != nullptr) {
    if (observed_.dispatched) record_blocked(*lease);
    leave(*lease, std::move(pipes));
    disk_use_.reset();  // Only now is it known whether services stay, and must still be watched.
    co_await lease->check_workspace();
    outcome.result.notices.insert(outcome.result.notices.end(), lease->notices.begin(), lease->notices.end());
    if (lease->from_stock) outcome.result.stock = observed_.shared_process ? "interpreter" : "sandbox";
  }
  program_.add_to(outcome.result);
  outcome.outputs[0] = co_await pumps_[0].finish();
  outcome.outputs[1] = co_await pumps_[1].finish();
  co_return outcome;
}

loop::Task<void> Run::begin_metering(Sandbox& sandbox) {
  meter_ = sandbox.meter();
  if (meter_ == nullptr) co_return;
  disk_use_ = co_await meter_->begin(cancel_);
  // An interpreter that is running cannot be kept from writing, and a new one would be kept from it for good.
  if (disk_use_->no_growth && plan_.request.code && plan_.request.context) {
    throw Error(ErrorCode::kTooLarge,
                fmt::format("{}, so code cannot run in a context: remove files with a command first",
                            disk_use_->over_total ? "the policy's total of disk is used up"
                                                  : "the sandbox has gone on growing past its disk limit"));
  }
}

loop::Task<void> Run::begin_recording(Lease& lease) {
  Recording* const recording = lease.sandbox().recording();
  if (recording == nullptr || !plan_.profile->record.any()) co_return;
  recorded_ = co_await recording->begin(lease.about(), plan_.profile->record);
  if (plan_.profile->record.programs) controls_.stdin_.keep_first(Recording::kKeptInputBytes);
}

void Run::record_blocked(Lease& lease) {
  const std::vector<std::string> paths = protected_paths_met(plan_, observed_);
  if (paths.empty() && observed_.evidence.attempts == init::Attempts{}) return;
  Json about = lease.about();
  if (!observed_.alone) about["shared"] = true;
  lease.sandbox().record_blocked(observed_.evidence.attempts, std::move(about), paths);
}

loop::Task<void> Run::run_on(Lease& lease, InitLink& init) {
  Sandbox& sandbox = lease.sandbox();
  observed_.generation = sandbox.revive();
  const Reading before = sandbox.baseline ? *sandbox.baseline : sandbox.backing().read();
  const std::uint64_t explained_before = sandbox.explained_kills;
  const std::uint64_t refused_before = sandbox.egress() != nullptr ? sandbox.egress()->refused() : 0;
  const bool alone_at_start = lease.alone(program_.is_resident() ? 1 : 0);

  if (recorded_) recorded_->init = &init;
  std::exception_ptr failure;
  bool kept = false;
  try {
    kept = co_await start_and_await_end(lease, init);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  controls_.running_on_ = nullptr;
  controls_.screen_ = nullptr;

  observed_.init = init.state();
  if (observed_.init.ended) observed_.evidence = observed_.init.ended->evidence;
  observed_.guards_git = sandbox.safeguards().guards_git();
  observed_.repository_above = sandbox.safeguards().repository_above();
  observed_.cancelled_as = cancel_.status();
  observed_.deadline = deadline();
  observed_.halted = lease.interrupted();
  observed_.seconds = elapsed();
  observed_.reading = since(before, sandbox.backing().read(!sandbox.lasting()));
  observed_.alone = alone_at_start && lease.only_call();
  observed_.others_kills = sandbox.explained_kills - explained_before;
  co_await program_.finish(observed_, kept);
  const InitState& said = observed_.init;
  const bool ran = !failure && !said.failed && !said.start_failed;
  if (ran && !(said.ended && said.ended->clean)) co_await lease.end_by_force();
  if (recorded_) {
    co_await sandbox.recording()->finish(std::move(recorded_), controls_.stdin_.take_kept(),
                                         controls_.stdin_.fed_bytes());
  }
  if (failure) std::rethrow_exception(failure);
  if (said.failed) throw refusal(*said.failed);
  if (meter_ != nullptr) {
    co_await meter_->finish(disk_use_);
    observed_.disk = *disk_use_;
  }
  Egress* const egress = sandbox.egress();
  if (egress == nullptr) co_return;
  loop::Task<void> settling = sandbox.lasting() ? egress->flush(false) : egress->finish();
  co_await std::move(settling);
  observed_.why_not_redirected = egress->why_not_redirected();
  observed_.network_refusals = egress->refusals_since(refused_before);
}

loop::Task<bool> Run::start_and_await_end(Lease& lease, InitLink& init) {
  const InitState& said = init.state();
  const loop::Condition over = [&] { return said.settled() || (said.started && program_.done()); };
  dispatch(lease, init);
  co_await await(init, [&said] { return said.started || said.settled(); });
  notice_start(init);
  co_await await(init, over);
  if (over()) co_return !said.settled();

  observed_.cut_short = true;
  observed_.stopped_for_disk = must_stop_for_disk() && !cancel_.requested();
  if (!observed_.stopped_for_disk) cancel_.request(Status::kTimedOut);
  // When the whole sandbox is being stopped, it is killed without ceremony.
  if (observed_.stopped_for_disk) {
    init.send(init::Stop{.at_once = true});
  } else if (!lease.interrupted()) {
    const bool kept = co_await program_.interrupt(init);
    if (kept) co_return true;
    init.send(init::Stop{});
  }
  co_await loop::until(
      init.changed, [&said] { return said.settled(); }, loop::after(lease.sandbox().kill_seconds()));
  notice_start(init);
  co_return false;
}

void Run::dispatch(Lease& lease, InitLink& init) {
  start_ = loop::Clock::now();
  SpawnOptions options{controls_.tty_size_.value_or(TtySize{}),
                       program_.deadline_for_init(deadline().seconds)};
  if (disk_use_) {
    options.most_allocated = disk_use_->most_allocated;
    options.no_growth = disk_use_->no_growth;
    options.no_allocation = disk_use_->no_allocation;
  }
  std::optional<Pipes> pipes = program_.start(init, options, pumps_);
  // A reaper that could not be forked has closed its channel already, and the reason is there to be read.
  if (!pipes && !lease.sandbox().lasting())
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox was lost before the command");
  observed_.dispatched = pipes.has_value();
  controls_.running_on_ = &init;
  controls_.screen_ = pumps_.data();
  if (!pipes) return;
  if (pipes->output) pumps_[0].attach(std::move(pipes->output));
  if (pipes->errors) pumps_[1].attach(std::move(pipes->errors));
  if (pipes->input) controls_.stdin_.attach(std::move(pipes->input), first_input());
}

/// Once init has said that the command runs, this takes any terminal that came with that.
void Run::notice_start(InitLink& init) {
  if (!init.state().started || std::exchange(start_noticed_, true)) return;
  requester_.on_started();
  if (!plan_.request.tty) return;
  try {
    base::Fd master = init.take_descriptor();
    base::codec::require(is_terminal_master(master.get()));
    base::Fd keyboard(base::check(::fcntl(master.get(), F_DUPFD_CLOEXEC, 0), "dup"));
    pumps_[0].attach(std::move(master));
    if (controls_.resized_) pumps_[0].resize(*controls_.tty_size_);
    if (plan_.request.stdin_data || plan_.request.stdin_open)
      controls_.stdin_.attach(std::move(keyboard), first_input(), true);
  } catch (const base::Failure&) {
    cancel_.request(Status::kEnvironmentInterrupted);
  }
}

policy::Deadline Run::deadline() const {
  return policy::earliest(
      {plan_.timeout.seconds + extra_seconds_, plan_.timeout.source},
      cancel_.deadline ? std::optional(loop::seconds_of(*cancel_.deadline - start_)) : std::nullopt);
}

loop::Task<void> Run::await(InitLink& init, loop::Condition over) {
  const auto moved = [this] { return program_.extra_seconds() != extra_seconds_; };
  const loop::Condition ended = [&] { return cancel_.requested() || must_stop_for_disk() || over(); };
  loop::Signals signals = init.changed | program_.changed | cancel_.changed;
  if (meter_ != nullptr) signals = signals | meter_->changed;
  do {
    if (moved()) {
      extra_seconds_ = program_.extra_seconds();
      init.send(program_.deadline_for_init(deadline().seconds - elapsed()));
    }
    co_await loop::until(
        signals, [&] { return ended() || moved(); }, loop::after(deadline().seconds - elapsed()));
  } while (moved() && !ended());
}

void Run::leave(Lease& lease, std::array<base::Fd, 2> pipes) {
  Sandbox& sandbox = lease.sandbox();
  program_.leave(pipes);
  lease.leave_behind(observed_.init.ended && observed_.init.ended->left_running > 0, std::move(pipes));
  if (answers_for_a_kill(plan_, observed_)) ++sandbox.explained_kills;
}

std::size_t bytes_to_render(const Outcome& outcome) {
  return outcome.outputs[0].capture.kept_bytes() + outcome.outputs[1].capture.kept_bytes() +
         (outcome.result.result ? outcome.result.result->size() : 0) + bytes_of(outcome.result.outputs);
}

loop::Task<ExecResult> render(Outcome outcome, const policy::Plan& plan, ArtifactStore& store,
                              std::uint32_t owner) {
  ExecResult& result = outcome.result;
  std::optional<Body> too_long;
  const bool has_content =
      std::ranges::any_of(result.outputs, [](const auto& output) { return output.data.has_value(); });
  if (has_content)
    co_await loop::offload(loop::Effort::blocking(owner),
                           [&] { save_large_outputs(result.outputs, store, owner); });
  const loop::Effort effort{owner, bytes_to_render(outcome)};
  co_await loop::offload(effort, [&] {
    Body body = add_streams(outcome, plan);
    outcome.outputs = {};
    result.body = body.whole();
    if (base::count_chars(result.body) > plan.max_chars) too_long = std::move(body);
  });
  if (too_long) {
    co_await loop::offload(loop::Effort::blocking(owner), [&] {
      save_body(result, store, owner);
      result.body = preview(*std::exchange(too_long, std::nullopt), plan.preview_chars, result);
    });
  }
  co_return std::move(result);
}

}  // namespace pinfold::supervisor
