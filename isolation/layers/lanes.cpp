#include "isolation/layers/lanes.hpp"

#include <thread>

#include "base/error.hpp"

namespace pinfold::layers {

void Lanes::add(const std::string& lane, Job job) {
  constexpr std::size_t kMostLanes = 1024;
  const std::scoped_lock lock(mutex_);
  if (!waiting_.contains(lane)) {
    if (waiting_.size() >= kMostLanes)
      throw base::Failure(base::Cause::kBusy, "too much work on layers is under way: try again shortly");
    std::thread([this, lane] { run(lane); }).detach();
  }
  waiting_[lane].push_back(std::move(job));
}

void Lanes::run(const std::string& lane) {
  std::unique_lock lock(mutex_);
  for (std::deque<Job>& jobs = waiting_[lane]; !jobs.empty();) {
    const Job job = std::move(jobs.front());
    jobs.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
  waiting_.erase(lane);
}

}  // namespace pinfold::layers
