// Sends an image of the store as the kind of archive that `docker save` writes.
#pragma once

#include "isolation/images/add.hpp"

namespace pinfold::images {

/// The layers are packed anew, so the archive has other digests than the image came with.
Exported export_image(const Setup& setup, const Export& request, int socket);

}  // namespace pinfold::images
