// The network that buildah or Podman gives a Dockerfile's RUN steps.
#pragma once

#include <optional>
#include <string>

#include "clients/cli/image/tools.hpp"

namespace pinfold::image {

/// Returns "private", "host" or "none": what the option says, else $PINFOLD_BUILD_NETWORK, else nothing.
std::optional<std::string> requested_network(const std::optional<std::string>& option);

/// Sets the tools up to give each step a network of its own, from which the host's loopback cannot be
/// reached. Returns the reason if this user cannot have one.
std::optional<std::string> prepare_private_network(Tools& tools);

}  // namespace pinfold::image
