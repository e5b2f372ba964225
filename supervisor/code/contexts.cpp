#include "supervisor/code/contexts.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "protocol/views.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxContexts = 32;
/// The supervisor interrupts a context itself, as only it hears that the code is done. Init does so this much
/// later.
constexpr double kMarginSeconds = 0.25;
/// After this long, a result goes without the reason for its failure.
constexpr double kEvidenceSeconds = 1;

/// Reads a context's stream between calls, so that its threads never block on it. The head and the tail of
/// what comes are kept for the next call.
class HeldOutput {
 public:
  HeldOutput(base::Fd pipe, std::uint32_t owner) : unwatched_(std::move(pipe)), owner_(owner) {
    pause_.at(loop::after(kFirstPauseSeconds), [this] {
      pipe_ = loop::Watch(std::move(unwatched_));
      watch();
    });
  }
  HeldOutput(const HeldOutput&) = delete;
  HeldOutput& operator=(const HeldOutput&) = delete;
  ~HeldOutput() {
    if (large_count_ != nullptr) --*large_count_;
  }

  /// Gives `pump` what was kept, and adds what was not to `dropped`. Returns the pipe.
  base::Fd hand_over(OutputPump& pump, std::uint64_t& dropped) {
    if (capture_) {
      const Captured kept = std::move(*capture_).finish();
      pump.take(kept.head);
      pump.take(kept.tail);
      dropped += kept.dropped();
    }
    return unwatched_ ? std::move(unwatched_) : pipe_.release();
  }

 private:
  /// For the head, and again for the tail. One user's streams get the large size only so many at a time.
  static constexpr std::size_t kLargeBytes = 256 << 10;
  static constexpr std::size_t kSmallBytes = 4 << 10;
  static constexpr std::size_t kMostLarge = 64;
  /// A thread that never stops writing costs the supervisor only one read in this time.
  static constexpr double kPauseSeconds = 0.002;
  /// The next call often comes sooner than this, and then the pipe need not be watched at all.
  static constexpr double kFirstPauseSeconds = 0.1;

  void watch() {
    pipe_.when(loop::Event::kReadable, [this] {
      static std::array<char, 64 << 10> buffer;
      const ssize_t count = ::read(pipe_.fd(), buffer.data(), buffer.size());
      if (count == 0 || (count < 0 && errno != EAGAIN)) return pipe_.close();
      if (count > 0) keep({buffer.data(), static_cast<std::size_t>(count)});
      pause_.at(loop::after(kPauseSeconds), [this] { watch(); });
    });
  }

  void keep(std::string_view bytes) {
    static std::map<std::uint32_t, std::size_t> large_by_owner;
    if (!capture_) {
      if (large_by_owner[owner_] < kMostLarge) ++*(large_count_ = &large_by_owner[owner_]);
      const std::size_t size = large_count_ != nullptr ? kLargeBytes : kSmallBytes;
      capture_.emplace(size, size);
    }
    capture_->append(bytes);
  }

  base::Fd unwatched_;
  loop::Watch pipe_;
  loop::Timer pause_;
  std::uint32_t owner_;
  std::optional<Capture> capture_;
  std::size_t* large_count_ = nullptr;
};

}  // namespace

struct Context {
  [[nodiscard]] bool alive() const { return reaper && reaper->state().started && !reaper->state().settled(); }

  /// Its reaper then ends it, if it has not ended.
  void forget() {
    reaper.reset();
    channel.reset();
    outputs = {};
  }

  std::shared_ptr<loop::Turnstile> calls = std::make_shared<loop::Turnstile>();
  std::optional<InitLink> reaper;
  std::shared_ptr<CodeChannel> channel;
  std::array<std::unique_ptr<HeldOutput>, 2> outputs;
  /// The sandbox's life that it began in, and what it was started with.
  std::uint64_t generation = 0;
  Json settings;
  /// For the answer to the last call's question about the network.
  loop::Subscription asking;
};

namespace {

class Contexts final : public Residents {
 public:
  /// Each handle has its own, as a borrower must not run code with its lender's rights. Throws BUSY.
  std::shared_ptr<Context> find_or_add(const ExecRequest& request) {
    std::erase_if(contexts_,
                  [](const auto& entry) { return !entry.second->alive() && entry.second->calls->empty(); });
    const Key key{request.sandbox.value(), request.language.value_or(Language::kPython),
                  request.context.value()};
    if (contexts_.size() >= kMaxContexts && !contexts_.contains(key))
      throw Error(
          ErrorCode::kBusy,
          fmt::format("the sandbox has {} contexts: have one exit, or stop the sandbox", kMaxContexts));
    std::shared_ptr<Context>& context = contexts_[key];
    if (!context) context = std::make_shared<Context>();
    return context;
  }

  [[nodiscard]] std::size_t count_alive() const override {
    return static_cast<std::size_t>(
        std::ranges::count_if(contexts_, [](const auto& entry) { return entry.second->alive(); }));
  }

  void forget_all_of(const std::string& handle) override {
    std::erase_if(contexts_, [&](const auto& entry) { return std::get<0>(entry.first) == handle; });
  }

 private:
  using Key = std::tuple<std::string, Language, std::string>;

  std::map<Key, std::shared_ptr<Context>> contexts_;
};

Contexts& contexts_of(Sandbox& sandbox) {
  if (!sandbox.residents) sandbox.residents = std::make_unique<Contexts>();
  return dynamic_cast<Contexts&>(*sandbox.residents);
}

/// Init gives this unasked only when a process ends.
loop::Task<void> ask_for_evidence(InitLink& reaper, Observed& observed) {
  if (!reaper.send(init::AskForEvidence{.failed = true})) co_return;
  const InitState& said = reaper.state();
  const loop::Condition answered = [&said] { return said.evidence_owed == 0 || said.settled(); };
  co_await loop::until(reaper.changed, answered, loop::after(kEvidenceSeconds));
  if (said.evidence_owed == 0) observed.evidence = said.evidence;
}

/// The result does not wait for this.
void record_attempts_soon(Context& context, const Lease& lease) {
  InitLink& reaper = *context.reaper;
  if (!reaper.send(init::AskForEvidence{})) return;
  Json about = lease.about();
  if (!lease.alone(1)) about["shared"] = true;
  context.asking = reaper.changed.subscribe([&context, &sandbox = lease.sandbox(), about = std::move(about)] {
    const InitState& said = context.reaper->state();
    if (said.evidence_owed > 0) return;
    sandbox.record_blocked(said.evidence.attempts, about);
  });
}

void check_same(const Json& wanted, const Json& had) {
  for (const auto& item : wanted.items()) {
    if (item.value() != had.at(item.key()))
      invalid(fmt::format("the context was started with another {}: give the same, or pass reset_context",
                          item.key()));
  }
}

}  // namespace

ContextTurn::ContextTurn(Sandbox& sandbox, const ExecRequest& request)
    : context(contexts_of(sandbox).find_or_add(request)), place(context->calls) {}

loop::Task<InitLink*> ContextProgram::prepare(Lease& lease) {
  lease_ = &lease;
  Context& context = *turn_->context;
  const std::uint64_t generation = lease.sandbox().revive().value();
  if (context.alive() && plan_.request.reset_context) {
    context.reaper->send(init::Stop{});
    co_await cancel_.wait(
        context.reaper->changed, [&context] { return !context.alive(); }, lease.sandbox().kill_seconds());
  }
  Json settings = protocol::settings(plan_.request, protocol::Scope::kProcess);
  // These come and go with the sandbox's network, which a context outlasts.
  for (const std::string& name : plan_.network_variables) settings["env"].erase(name);
  if (settings["env"].empty()) settings["env"] = nullptr;
  if (!plan_.request.reset_context && context.alive() && context.generation == generation) {
    check_same(settings, context.settings);
    running_.emplace();
  } else {
    base::Fd reaper = co_await lease.open_reaper();
    if (cancel_.requested()) co_return nullptr;
    context.forget();
    context.settings = std::move(settings);
    context.generation = generation;
    context.channel = std::make_shared<CodeChannel>(effort_.owner);
    context.reaper.emplace(std::move(reaper), true);
  }
  channel_ = context.channel;
  co_await prepare_code();
  co_return &*context.reaper;
}

std::optional<Pipes> ContextProgram::start(InitLink& init, const SpawnOptions& options,
                                           std::array<OutputPump, 2>& pumps) {
  info_ = {.name = *plan_.request.context, .fresh = !running_, .lost = true};
  start_ = loop::Clock::now();
  const auto [out, err] = std::exchange(turn_->context->outputs, {});
  if (out) running_->output = out->hand_over(pumps[0], dropped_between_calls_);
  if (err) running_->errors = err->hand_over(pumps[1], dropped_between_calls_);
  return CodeProgram::start(init, options, pumps);
}

init::Deadline ContextProgram::deadline_for_init(double seconds) const {
  init::Deadline deadline = CodeProgram::deadline_for_init(seconds + kMarginSeconds);
  deadline.interrupt = plan_.request.language == Language::kPython;
  return deadline;
}

loop::Task<bool> ContextProgram::interrupt(InitLink& reaper) {
  // Node cannot be made to give up code that is waiting.
  if (plan_.request.language != Language::kPython || !reaper.send(init::Interrupt{})) co_return false;
  const InitState& said = reaper.state();
  const loop::Condition idle = [&] { return report_.stays && said.halts_owed == 0; };
  co_await loop::until(
      reaper.changed | changed, [&] { return idle() || said.settled(); },
      loop::after(init::kGraceMs / 1000.0));
  co_return idle() && !said.settled() && said.halted_cleanly && !report_.busy;
}

loop::Task<void> ContextProgram::finish(Observed& observed, bool kept) {
  info_->lost = !kept;
  if (kept) turn_->context->reaper->send(init::Deadline{});
  co_await CodeProgram::finish(observed, kept);
  ContextEnd end{.kept = kept, .raised = report_.exception.has_value()};
  if (report_.stays && report_.ended_at)
    end.done_after = *report_.ended_at - loop::seconds_of(start_.time_since_epoch());
  end_in_context(observed, end);
  turn_->context->asking.reset();
  if (kept && (end.raised || observed.cut_short)) {
    co_await ask_for_evidence(*turn_->context->reaper, observed);
  } else if (kept && plan_.network != plan_.traits().open_network) {
    record_attempts_soon(*turn_->context, *lease_);
  }
}

void ContextProgram::leave(std::array<base::Fd, 2>& pipes) {
  if (info_ && info_->lost) turn_->context->forget();
  for (std::size_t stream = 0; info_ && !info_->lost && stream < pipes.size(); ++stream) {
    if (pipes.at(stream))
      turn_->context->outputs.at(stream) =
          std::make_unique<HeldOutput>(std::move(pipes.at(stream)), effort_.owner);
  }
  channel_.reset();
  turn_.reset();
}

void ContextProgram::add_to(ExecResult& result) {
  CodeProgram::add_to(result);
  result.context = info_;
  if (dropped_between_calls_ > 0)
    result.notices.push_back(
        fmt::format("Of what the context wrote since its last call, {} bytes were dropped from the middle.",
                    dropped_between_calls_));
}

}  // namespace pinfold::supervisor
