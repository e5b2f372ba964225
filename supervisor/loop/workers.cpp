#include "supervisor/loop/workers.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace pinfold::supervisor::loop {

struct Workers::State {
  struct Item {
    Callback work;
    Done done;
    std::exception_ptr error{};
  };
  struct Owner {
    std::deque<Item> waiting;
    std::size_t running = 0;
    /// When it was last served, so that equals take turns.
    std::uint64_t served = 0;
  };

  State(std::size_t most, int nice)
      : most_threads(most),
        niceness(nice),
        wakeup(base::Fd(base::check(::eventfd(0, EFD_CLOEXEC), "eventfd"))),
        wakeup_fd(wakeup.fd()) {
    deliver();
  }

  /// The owner to serve next, or the end. The mutex must be held.
  auto next() {
    const std::size_t most_each = std::max<std::size_t>(most_threads - 1, 1);
    auto best = owners.end();
    for (auto entry = owners.begin(); entry != owners.end(); ++entry) {
      const Owner& owner = entry->second;
      if (owner.waiting.empty() || owner.running >= most_each) continue;
      if (best == owners.end() ||
          std::pair(owner.running, owner.served) < std::pair(best->second.running, best->second.served))
        best = entry;
    }
    return best;
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    Owner& owner = next()->second;
    Item item = std::move(owner.waiting.front());
    owner.waiting.pop_front();
    --queued;
    ++owner.running;
    owner.served = ++served;
    lock.unlock();
    try {
      std::exchange(item.work, nullptr)();
    } catch (...) {
      item.error = std::current_exception();
    }
    lock.lock();
    --owner.running;
    if (!item.done) return;
    finished.push_back(std::move(item));
    ::eventfd_write(wakeup_fd, 1);
  }

  void serve() {
    // On Linux this applies to the calling thread alone. It fails only if the daemon is nicer already.
    if (niceness > 0) (void)::setpriority(PRIO_PROCESS, 0, niceness);
    std::unique_lock lock(mutex);
    while (true) {
      ++idle;
      has_work.wait(lock, [this] { return quitting || next() != owners.end(); });
      --idle;
      if (quitting) return;
      run_next(lock);
    }
  }

  void deliver() {
    wakeup.when(Event::kReadable, [this] {
      eventfd_t count = 0;
      ::eventfd_read(wakeup_fd, &count);
      deliver();
      std::unique_lock lock(mutex);
      const std::vector<Item> items = std::exchange(finished, {});
      lock.unlock();
      for (const Item& item : items) item.done(item.error);
    });
  }

  std::size_t most_threads;
  int niceness;
  Watch wakeup;
  int wakeup_fd;
  std::mutex mutex;
  std::condition_variable has_work;
  std::map<std::uint32_t, Owner> owners;
  std::vector<Item> finished;
  std::vector<std::thread> threads;
  std::size_t queued = 0;
  std::size_t idle = 0;
  std::uint64_t served = 0;
  bool quitting = false;
};

Workers::Workers(std::size_t threads, int niceness) : state_(std::make_unique<State>(threads, niceness)) {}

Workers::~Workers() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->quitting = true;
  }
  state_->has_work.notify_all();
  for (std::thread& thread : state_->threads) thread.join();
}

void Workers::submit(std::uint32_t owner, Callback work, Done done) {
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  state.owners[owner].waiting.push_back({std::move(work), std::move(done)});
  try {
    if (++state.queued > state.idle && state.threads.size() < state.most_threads)
      state.threads.emplace_back([&state] { state.serve(); });
  } catch (const std::system_error&) {
    // An outer limit on pids leaves no room for a thread. A slow result is better than a lost one.
    if (state.threads.empty() && state.next() != state.owners.end()) state.run_next(lock);
  }
  lock.unlock();
  state.has_work.notify_one();
}

Workers& workers() {
  constexpr std::size_t kThreads = 4;
  // One caller's heavy work gives way to the loop and to everybody's commands.
  constexpr int kNiceness = 5;
  // It is never destroyed, as work may still be handed to it while the process ends.
  static auto* const kShared = new Workers(kThreads, kNiceness);
  return *kShared;
}

Task<void> offload(Effort effort, Callback work) {
  if (!effort.heavy()) co_return work();
  Signal finished;
  std::optional<std::exception_ptr> outcome;
  workers().submit(effort.owner, std::move(work), [&](const std::exception_ptr& error) {
    outcome = error;
    finished.notify();
  });
  co_await until(finished, [&outcome] { return outcome.has_value(); });
  if (*outcome) std::rethrow_exception(*outcome);
}

}  // namespace pinfold::supervisor::loop
