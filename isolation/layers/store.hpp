// One daemon's folder of layers. Beside the layers themselves, it holds:
//
//   boot            The id of the boot in which it was last loaded.
//   records/        See records.hpp.
//   trash-*         What is being made or removed. A layer has its own name only while it is whole.
//   LAYER/synced    The layer would outlast a power cut, and takes this many bytes.
//   LAYER/damaged   The machine stopped while it was not synced.
//
// "boot", "synced" and "damaged" are symbolic links, whose target is their value. Such a link appears with
// its value or not at all, and takes no block.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/layers/file_copy.hpp"
#include "isolation/layers/marks.hpp"
#include "isolation/layers_messages.hpp"

namespace pinfold::layers {

/// Any thread may use it. The names of layers must have been checked.
class Store {
 public:
  /// Unless it is to be `durable`, nothing is synced.
  Store(int folder, bool durable, std::string boot, std::optional<std::uint64_t> min_free_bytes,
        Marks& marks);

  [[nodiscard]] bool same_boot() const;
  /// After another boot, each layer that was not synced is first marked as damaged.
  std::vector<Listing::Layer> load(const std::string& own_prefix);

  /// Removes the trash that was there when the helper started.
  void sweep() const;
  void remove(const std::string& layer);
  void build(const Build& request);

  /// Call this when a sync is asked for. It returns a number to give to `mark_synced`.
  std::uint64_t begin_sync(const std::string& layer);
  /// Syncs the disk, unless that has been done since `begin_sync`. Returns the layer's size, or nothing if
  /// `mark_unsynced` has been called for it meanwhile.
  std::optional<std::uint64_t> mark_synced(const std::string& layer, std::uint64_t number);
  void mark_unsynced(const std::string& layer);
  /// Makes a change to the layer's marks outlast a power cut.
  void sync_marks(const std::string& layer) const;

  /// No layer gets a name or a mark while the result is held.
  [[nodiscard]] std::unique_lock<std::mutex> pause() { return std::unique_lock(naming_); }

 private:
  void sync_disk(std::uint64_t number);
  void remove_work_folders(const std::string& layer, std::uint64_t number);

  int folder_;
  bool durable_;
  std::string boot_;
  Marks& marks_;
  FileCopier copier_;
  std::vector<std::string> old_trash_;

  std::mutex naming_;
  /// Each sync that has begun and is still wanted, as its layer and its number.
  std::set<std::pair<std::string, std::uint64_t>> wanted_;
  std::atomic<std::uint64_t> last_begun_ = 0;
  std::mutex syncing_;
  /// The disk has been synced since each sync up to this number began.
  std::atomic<std::uint64_t> last_synced_ = 0;
};

}  // namespace pinfold::layers
