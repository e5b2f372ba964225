// Threads for the caller's tools and model, which may be slow, run side by side, and use the client
// themselves.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "pinfold/error.hpp"

namespace pinfold::detail {

inline std::thread start_thread(std::function<void()> work) {
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::kBusy, std::string("this process cannot start a thread: ") + error.what());
  }
}

class Workers {
 public:
  /// Work waits its turn once there are `max_threads`.
  explicit Workers(std::size_t max_threads) : max_threads_(max_threads) {}

  /// Starts a thread unless one is free. `work` must not throw.
  void run(std::function<void()> work) {
    std::unique_lock lock(mutex_);
    if (queue_.size() >= idle_ && threads_.size() < max_threads_)
      threads_.push_back(start_thread([this] { serve(); }));
    queue_.push_back(std::move(work));
    lock.unlock();
    changed_.notify_one();
  }

  /// Waits for the work that has started, and drops the rest. `run` must not be called from then on.
  void finish() {
    std::unique_lock lock(mutex_);
    finishing_ = true;
    lock.unlock();
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
    queue_.clear();
  }

 private:
  void serve() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      ++idle_;
      changed_.wait(lock, [this] { return finishing_ || !queue_.empty(); });
      --idle_;
      if (finishing_) return;
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
    }
  }

  std::size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  bool finishing_ = false;
};

}  // namespace pinfold::detail
