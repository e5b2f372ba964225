#include "supervisor/loop/loop.hpp"

#include <algorithm>
#include <array>
#include <list>

#include "supervisor/loop/task.hpp"

// After task.hpp, which mends a missing include of theirs.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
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
  using Descriptor = asio::posix::descriptor_base;
  constexpr std::array kWaits{Descriptor::wait_read, Descriptor::wait_write, Descriptor::wait_error};
  const auto index = static_cast<std::size_t>(event);
  if (!state_ || std::exchange(state_->waiting[index], true)) return;
  state_->descriptor.async_wait(
      kWaits[index], [weak = std::weak_ptr(state_), index, callback = std::move(callback)](error_code) {
        if (weak.expired()) return;
        weak.lock()->waiting[index] = false;
        callback();
      });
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
    if (!weak.expired()) callback();
  });
}

void spawn(Task<void> task) {
  asio::co_spawn(context(), std::move(task), [](const std::exception_ptr& escaped) {
    if (escaped) std::rethrow_exception(escaped);
  });
}

struct Wakeup::State {
  std::list<asio::steady_timer> sleepers;
};

Wakeup::Wakeup() : state_(std::make_unique<State>()) {}

Wakeup::~Wakeup() = default;

void Wakeup::notify() {
  for (asio::steady_timer& timer : state_->sleepers) timer.cancel();
}

Task<bool> Wakeup::until(std::function<bool()> condition, Clock::time_point limit) {
  while (!condition()) {
    if (Clock::now() >= limit) co_return false;
    const auto timer = state_->sleepers.emplace(state_->sleepers.end(), context(), limit);
    error_code cancelled;
    co_await timer->async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    state_->sleepers.erase(timer);
  }
  co_return true;
}

}  // namespace pinfold::supervisor::loop
