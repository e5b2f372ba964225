// Runs jobs on threads, so that a long one holds up only those that are in its own lane.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace pinfold::layers {

/// A lane has a thread while it has jobs. They never join, so this must last until the process exits.
class Lanes {
 public:
  using Job = std::function<void()>;

  /// The jobs of one lane run in the order that they were added. They must not throw.
  void add(const std::string& lane, Job job);

 private:
  void run(const std::string& lane);

  std::mutex mutex_;
  std::map<std::string, std::deque<Job>> waiting_;
};

}  // namespace pinfold::layers
