// Finds the image in an archive: an OCI layout, the output of `docker save`, or a root file system.
#pragma once

#include <string>
#include <vector>

#include "isolation/images/archive.hpp"

namespace pinfold::images {

struct Manifest {
  struct Layer {
    Range range;
    /// What the bytes must hash to as they are. Empty if the archive does not say.
    std::string digest;
  };

  /// The text of its configuration, which gives each layer's digest once uncompressed.
  std::string config;
  std::vector<Layer> layers;
  /// Those of the indexes and the manifest that led to it, all verified.
  std::vector<std::string> digests;
};

/// Of several images, it takes the one that the archive calls `name`.
Manifest find_manifest(const Spool& spool, const std::string& name);

/// The digest of all that the spool holds.
std::string digest_of_spool(const Spool& spool);

}  // namespace pinfold::images
