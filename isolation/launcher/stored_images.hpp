// What the launcher does with the stores of images. A helper that reads hostile archives writes them, so no
// link in one is followed, and of a record only the list of layers is read.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

std::string store_path(const Shared& shared, const base::Caller& caller, bool is_shared);

/// The profile's grant for the namespace back end.
const Grant& find_grant_for_images(const Grants& grants, const base::Caller& caller,
                                   const std::string& profile);

/// The record of the image of that name, with a lock that keeps it in use. Empty if there is none.
base::Fd lock_image(const std::string& store, const Grant& grant, const std::string& name);

/// The layers of the request's stored image, the oldest first. Throws unless that is the image of its name.
std::vector<std::string> layers_of_image(const Launch& launch);

/// Links the image's record into the sandbox's top layer, if that is on the disk. Later builds take that
/// as proof that the image was allowed, so a rescue, which needs no grant, must not do it.
void pin_image(const Launch& launch);

}  // namespace pinfold::launcher
