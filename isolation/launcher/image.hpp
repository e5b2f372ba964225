// An image's root file system under a private writable overlay.
#pragma once

#include <string>

#include "base/fd.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// `image` and `scratch` name mounts in `folder`: overlayfs takes only attached layers, and only by path.
base::Fd mount_image(const Launch& launch, int folder, const std::string& image, const std::string& scratch);

}  // namespace pinfold::launcher
