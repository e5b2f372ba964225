// Writes a layer's tar archive: of what a sandbox has changed in its image, or of a layer in the store.
#pragma once

#include "isolation/images/archive.hpp"
#include "isolation/images/owners.hpp"
#include "isolation/images/tree.hpp"

namespace pinfold::images {

/// Read-only mounts of a sandbox's files, which nothing changes any more.
struct Views {
  int root = -1;
  /// It has the folders that isolation/layer_layout.hpp names.
  int scratch = -1;
};

/// `image` must have been read from the disk.
Spool pack_changes(const Views& views, const Tree& image, const Owners& owners, Allowance allowance);
/// The same files always give the same bytes, so another store keeps the layer once too.
Spool pack_layer(int files, const Owners& owners, Allowance& allowance);

}  // namespace pinfold::images
