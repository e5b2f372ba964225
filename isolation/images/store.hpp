// One store of images, which is the helper's root folder. isolation/image_layout.hpp says what it holds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {

struct Record {
  std::vector<std::string> layers;
  base::StoredImage image;
};

/// It needs no lock.
Listing list_images();

/// Whoever changes the store holds one of these, so changes take turns, whichever daemon they come from.
class LockedStore {
 public:
  /// It waits for the lock, and then clears away what a helper that was killed has left.
  LockedStore();
  LockedStore(const LockedStore&) = delete;
  LockedStore& operator=(const LockedStore&) = delete;
  ~LockedStore();

  [[nodiscard]] static std::optional<Record> find(const std::string& digest);
  [[nodiscard]] std::uint64_t used_bytes() const;

  /// These two find a layer that is in the store, or that has been drafted.
  [[nodiscard]] base::Fd find_layer_files(const std::string& layer) const;
  [[nodiscard]] static std::uint64_t layer_bytes(const std::string& layer);

  /// An empty folder for a new layer.
  base::Fd begin_layer(const std::string& layer);
  void end_layer(const std::string& layer, std::uint64_t bytes);
  void discard_drafts();

  /// Counts the record and its names against the quota. Drafts it, unless the store has it, and waits until
  /// all that was drafted is on the disk.
  void prepare(const Record& record, const std::vector<std::string>& names, Allowance& allowance) const;
  /// Moves the drafts in, and gives the image those names in place of any other that has them.
  void commit(const Record& record, const std::vector<std::string>& names) const;

  Removed remove(const std::string& name);
  Removed prune(bool all);

 private:
  /// False if it is in use.
  bool remove_image(const std::string& digest) const;
  /// Removes the layers and the names that belong to no image. Returns the size of the layers.
  std::uint64_t collect();
  void sync_folder(const char* name) const;

  base::Fd root_;
};

}  // namespace pinfold::images
