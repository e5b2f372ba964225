// A sandbox's root from an image: a folder of the operator's, or layers in a store. The sandbox's changes to
// it are in its own layers.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/layers.hpp"

namespace pinfold::launcher {

/// Where the operator's folder of that name would be.
std::string image_path(const Shared& shared, std::string name);

class Image {
 public:
  /// Opens the request's image, read-only. Unless `users` is -1, its ids become those of that user namespace.
  Image(const Launch& launch, MountShelf& shelf, int users);

  /// An overlay of `layers` on it, as a tree.
  base::Fd mount(const LayerStack& layers);
  /// After `mount`: the scratch folders that are the image's own, so that its files there are not hidden.
  [[nodiscard]] const std::vector<std::string>& scratch_paths() const { return scratch_paths_; }
  /// The same overlay with no layer to write to. It is attached.
  [[nodiscard]] base::Fd mount_to_read(const LayerStack& layers) const;

 private:
  [[nodiscard]] std::string part() const;
  [[nodiscard]] std::vector<int> folders() const;
  void choose_scratch_paths(const LayerStack& layers);
  void add_own_files(int upper, int image) const;
  void add_folder(int upper, int image, const std::string& path) const;

  const Launch& launch_;
  MountShelf& shelf_;
  /// The topmost is first.
  std::vector<base::Fd> folders_;
  std::vector<std::string> scratch_paths_;
};

}  // namespace pinfold::launcher
