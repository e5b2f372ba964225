// Which of a sandbox's mounts are watched, and what a path in them stands for.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "isolation/recorder_messages.hpp"

namespace pinfold::recorder {

class Marks {
 public:
  Marks(int group, int proc) : group_(group), proc_(proc) {}

  /// Marks the mounts that are new. The launcher adds covers between commands.
  void update(const Watch& wanted);
  /// What to report for a read of `path`.
  [[nodiscard]] Opened read_of(const std::string& path) const;
  /// The workspace's second path, or nothing.
  [[nodiscard]] const std::string& host_path() const { return host_path_; }

 private:
  int group_;
  int proc_;
  std::string host_path_;
  std::set<std::string> masks_;
};

}  // namespace pinfold::recorder
