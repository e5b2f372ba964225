#include "supervisor/loop/loop.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <deque>
#include <list>

#include "pinfold/error.hpp"
#include "supervisor/loop/task.hpp"

// After task.hpp, which mends a missing include of theirs.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace pinfold::supervisor::loop {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

asio::io_context& context() {
  static asio::io_context instance(1);
  return instance;
}

/// A coroutine that waits in `until`.
struct Sleeper {
  /// It is set while the coroutine sleeps and has not been woken.
  std::optional<asio::async_result<asio::use_awaitable_t<>, void()>::handler_type> resume;
};

/// The coroutines that have been woken. They go on as soon as the callback that woke them has returned,
/// whereas Asio would first poll every descriptor again.
class Woken {
 public:
  void add(Sleeper& sleeper) {
    if (!sleeper.resume) return;
    queue_.push_back(std::move(*sleeper.resume));
    sleeper.resume.reset();
    if (!within_callback_) resume_later();
  }

  void call(const Callback& callback) {
    // A long line of them is not to keep descriptors waiting.
    constexpr auto kLongestRun = std::chrono::microseconds(200);
    within_callback_ = true;
    callback();
    for (const Clock::time_point limit = Clock::now() + kLongestRun;
         !queue_.empty() && Clock::now() < limit;) {
      auto resume = std::move(queue_.front());
      queue_.pop_front();
      resume();
    }
    within_callback_ = false;
    if (!queue_.empty()) resume_later();
  }

 private:
  void resume_later() {
    if (std::exchange(posted_, true)) return;
    asio::post(context(), [this] { call([this] { posted_ = false; }); });
  }

  std::deque<decltype(Sleeper::resume)::value_type> queue_;
  bool within_callback_ = false;
  bool posted_ = false;
};

Woken& woken() {
  // It is never destroyed, as that would unwind coroutines whose objects have gone.
  static auto* const kInstance = new Woken;
  return *kInstance;
}

}  // namespace

void run() {
  context().restart();
  context().run();
}

void stop() { context().stop(); }

void post(Callback callback) { asio::post(context(), std::move(callback)); }

Clock::time_point after(double seconds) {
  constexpr double kCentury = 100.0 * 365 * 86400;
  const std::chrono::duration<double> span(std::clamp(seconds, -kCentury, kCentury));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(span);
}

double unix_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

struct Watch::State {
  static void wait(const std::shared_ptr<State>& state, Event event, Callback callback) {
    using Descriptor = asio::posix::descriptor_base;
    constexpr std::array kWaits{Descriptor::wait_read, Descriptor::wait_write, Descriptor::wait_error};
    const auto index = static_cast<std::size_t>(event);
    state->descriptor.async_wait(kWaits[index], [weak = std::weak_ptr(state), event, index,
                                                 callback = std::move(callback)](error_code) mutable {
      if (weak.expired()) return;
      // Asio can give a new descriptor the events of one that was closed in the same turn.
      pollfd now{weak.lock()->descriptor.native_handle(), 0, 0};
      if (event == Event::kHungUp && ::poll(&now, 1, 0) == 0)
        return wait(weak.lock(), event, std::move(callback));
      weak.lock()->waiting[index] = false;
      woken().call(callback);
    });
  }

  asio::posix::stream_descriptor descriptor{context()};
  std::array<bool, 3> waiting{};
};

Watch::Watch(base::Fd fd) : state_(std::make_shared<State>()) {
  state_->descriptor.assign(fd.get());
  (void)fd.release();
  state_->descriptor.non_blocking(true);
}

Watch& Watch::operator=(Watch&& other) noexcept {
  close();
  state_ = std::move(other.state_);
  return *this;
}

int Watch::fd() const { return state_ ? state_->descriptor.native_handle() : -1; }

void Watch::when(Event event, Callback callback) {
  if (state_ && !std::exchange(state_->waiting[static_cast<std::size_t>(event)], true))
    State::wait(state_, event, std::move(callback));
}

base::Fd Watch::release() {
  base::Fd fd(state_ ? state_->descriptor.release() : -1);
  close();
  return fd;
}

void Watch::close() noexcept { state_.reset(); }

struct Timer::State {
  asio::steady_timer timer{context()};
};

void Timer::at(Clock::time_point time, Callback callback) {
  state_ = std::make_shared<State>();
  state_->timer.expires_at(time);
  state_->timer.async_wait([weak = std::weak_ptr(state_), callback = std::move(callback)](error_code) {
    if (!weak.expired()) woken().call(callback);
  });
}

void spawn(Task<void> task) {
  asio::co_spawn(context(), std::move(task), [](const std::exception_ptr& escaped) {
    if (escaped) std::rethrow_exception(escaped);
  });
}

Subscription Signal::subscribe(Callback callback) const {
  auto subscription = std::make_shared<const Callback>(std::move(callback));
  std::erase_if(subscribers_, [](const auto& subscriber) { return subscriber.expired(); });
  subscribers_.push_back(subscription);
  return subscription;
}

void Signal::notify() const {
  if (subscribers_.size() == 1) {
    if (const auto only = subscribers_.front().lock()) (*only)();
    return;
  }
  // It goes through a copy, as a subscriber may add to the list or destroy it.
  for (const auto& subscriber : std::vector(subscribers_)) {
    if (const auto callback = subscriber.lock()) (*callback)();
  }
}

Task<bool> until(Signals signals, Condition condition, Clock::time_point limit) {
  if (condition()) co_return true;
  Sleeper sleeper;
  const auto wake = [&sleeper] { woken().add(sleeper); };
  Timer timer;
  if (limit != Clock::time_point::max()) timer.at(limit, wake);
  std::array<Subscription, Signals::kMost> subscriptions;
  std::ranges::transform(signals.all(), subscriptions.begin(),
                         [&wake](const Signal* signal) { return signal->subscribe(wake); });
  const auto sleep = [&sleeper](auto resume) { sleeper.resume.emplace(std::move(resume)); };
  do {
    if (Clock::now() >= limit) co_return false;
    co_await asio::async_initiate<const asio::use_awaitable_t<>&, void()>(sleep, asio::use_awaitable);
  } while (!condition());
  co_return true;
}

Task<void> yield() { co_await asio::post(context(), asio::use_awaitable); }

Cancellation::Cancellation(const Cancellation* whole) {
  if (whole == nullptr) return;
  status_ = whole->status_;
  whole_ = whole->changed.subscribe([this, whole] { request(*whole->status_); });
}

void Cancellation::request(Status status) {
  if (requested()) return;
  status_ = status;
  changed.notify();
}

void Cancellation::throw_if_requested() const {
  if (status_ == Status::kCancelled) throw Error(ErrorCode::kCommandCancelled, "the call was cancelled");
  if (requested()) throw Error(ErrorCode::kCommandEnvironmentInterrupted, "the sandbox was stopped or lost");
}

Task<bool> Cancellation::wait(Signals signals, Condition condition, double seconds) {
  const Clock::time_point never = Clock::time_point::max();
  const Clock::time_point last = deadline.value_or(never);
  const bool in_time = co_await until(
      signals | changed, [&] { return requested() || condition(); },
      std::min(last, seconds < kForever ? after(seconds) : never));
  if (deadline && Clock::now() >= last) request(Status::kTimedOut);
  co_return in_time || requested();
}

Task<bool> Cancellation::wait_for(Watch& watch, Event event, double seconds) {
  struct Outcome {
    bool happened = false;
    Signal changed;
  };
  // The watch may call back after this wait is over.
  const auto outcome = std::make_shared<Outcome>();
  watch.when(event, [outcome] {
    outcome->happened = true;
    outcome->changed.notify();
  });
  co_return co_await wait(outcome->changed, [&outcome] { return outcome->happened; }, seconds);
}

Turnstile::Place::~Place() {
  line_->places_.remove(this);
  if (!line_->empty()) line_->places_.front()->is_first_.notify();
}

Task<void> Turnstile::Place::reach_front(Cancellation& cancel) {
  co_await cancel.wait(is_first_, [this] { return line_->places_.front() == this; });
}

}  // namespace pinfold::supervisor::loop
