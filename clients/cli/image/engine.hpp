// Takes an image out of the local Docker or Podman engine.
#pragma once

#include <optional>
#include <string>

#include "clients/cli/image/archive.hpp"
#include "clients/cli/image/progress.hpp"
#include "clients/cli/image/tools.hpp"

namespace pinfold::image {

/// `engine` is "docker" or "podman". If it is unset, the first of those that has the image is used.
Archive engines_image(const std::string& image, const std::optional<std::string>& engine, Tools& tools,
                      Progress& progress);

/// `program` is the engine's command. An id gives just the one image, where a name may give all its tags.
Archive save_from_engine(const std::string& program, const std::string& id, Tools& tools, Progress& progress);

}  // namespace pinfold::image
