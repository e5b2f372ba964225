// Where the tools' view of registries must be made to agree with Docker's.
#pragma once

#include <string>
#include <string_view>

namespace pinfold::image {

/// Docker speaks plain HTTP to such a registry unasked. `host` may have a port.
bool is_loopback(std::string_view host);

/// Returns the text of a registries.conf: the caller's own, and where that does not say otherwise, Docker Hub
/// for short names and plain HTTP for each loopback address that occurs in `text`.
std::string registry_settings(std::string_view text);

}  // namespace pinfold::image
