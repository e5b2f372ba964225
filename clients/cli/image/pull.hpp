// Fetches an image from a registry, with skopeo.
#pragma once

#include <string>

#include "clients/cli/image/archive.hpp"
#include "clients/cli/image/progress.hpp"
#include "clients/cli/image/tools.hpp"

namespace pinfold::image {

/// Returns it without the "docker://" that skopeo's users put first.
std::string plain_reference(const std::string& reference);

/// The archive is an OCI layout of the registry's own bytes, so every digest that the registry shows holds.
/// `insecure` allows plain HTTP and unverified certificates, which loopback has in any case.
Archive pull(const std::string& reference, bool insecure, Tools& tools, Progress& progress);

}  // namespace pinfold::image
