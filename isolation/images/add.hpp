// Adds an image to the store, from an archive or from a sandbox's files.
#pragma once

#include "isolation/images/pack.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {

struct Setup {
  Bounds bounds;
  /// As in `Arguments`.
  bool unmapped = false;
  Views views;
};

/// Which ids that image's files have on the disk.
Owners owners_for(const Setup& setup, const base::StoredImage& image);

// Each sends `Prepared` and waits for `Commit` on its way, and returns the image.
Listing import_image(const Setup& setup, const Import& request, int socket);
Listing save_image(const Setup& setup, const Save& request);

}  // namespace pinfold::images
