// What the sandbox's own /proc shows of its writing. Any process may end, or lie about its name, at any
// moment.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "isolation/meter/disks.hpp"
#include "isolation/meter/layer_walk.hpp"

namespace pinfold::meter {

class Processes {
 public:
  explicit Processes(const Disks& disks) : disks_(disks) {}

  struct Sample {
    /// Some process has run since the last sample.
    bool active = true;
    /// For each disk, the most that they may have written to it since then.
    std::vector<std::uint64_t> written;
  };
  /// Without `attribute`, and the first time, `written` is all 0.
  Sample sample(bool attribute);

  /// Adds the layers' files that have no name, and are still open or mapped.
  void count_deleted(LayerWalk& walk) const;

 private:
  /// The kernel adds a child's counts to those of the parent that waits for it.
  struct Process {
    std::string parent;
    /// The id of a thread that lives: the first, if that does. It is empty if the process is ending.
    std::string thread;
    /// It changes whenever the process runs.
    std::string progress;
    std::uint64_t system_ticks = 0;
    std::uint64_t childrens_faults = 0;
    /// Its counts and descriptors are out of reach, as it is not dumpable.
    bool closed = false;
    /// All that it has passed to write and the like, and the pages that it has dirtied.
    std::uint64_t passed = 0;
    std::uint64_t dirtied = 0;
  };
  /// A file's disk and inode.
  using FileKey = std::pair<std::size_t, std::uint64_t>;

  [[nodiscard]] std::map<std::string, Process> read_all() const;
  std::map<std::size_t, std::uint64_t> growth_of(const std::vector<std::string>& links,
                                                 std::map<FileKey, std::uint64_t>& files);
  void add_writes(const std::string& pid, const Process& before, const Process& now,
                  std::map<FileKey, std::uint64_t>& files, Sample& sample);

  const Disks& disks_;
  std::map<std::string, Process> processes_;
  /// The size of each file that was open for writing at the last sample.
  std::map<FileKey, std::uint64_t> files_;
  /// When that was, by the clock of files' times. It is 0 before the first.
  std::int64_t sampled_at_ = 0;
  std::size_t descriptors_left_ = 0;
};

}  // namespace pinfold::meter
