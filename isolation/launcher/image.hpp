// A root file system from the operator's folder, with the sandbox's changes to it in its own layers.
#pragma once

#include "base/fd.hpp"
#include "isolation/launcher/layers.hpp"

namespace pinfold::launcher {

/// An overlay of `layers` on `image`, which is attached.
base::Fd mount_image(const Launch& launch, const LayerStack& layers, int image);

}  // namespace pinfold::launcher
