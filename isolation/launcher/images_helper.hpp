// Starts pinfold-images, which reads hostile archives, with one store as its root.
#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// If the launch's request has an image, the helper also gets that sandbox's files, to read.
pid_t start_images_helper(const Launch& launch, bool is_shared);

}  // namespace pinfold::launcher
