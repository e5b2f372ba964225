// Builds an image from a Dockerfile, with buildah or an engine.
#pragma once

#include <optional>
#include <string>

#include "clients/cli/image/archive.hpp"
#include "clients/cli/image/progress.hpp"
#include "clients/cli/image/tools.hpp"

namespace pinfold::image {

struct BuildOptions {
  std::string context;
  std::optional<std::string> dockerfile;
  /// Each is NAME=VALUE, or a NAME in the caller's environment.
  Words arguments;
  std::optional<std::string> target;
  /// "buildah", "docker" or "podman". Unset: the first of those that is installed.
  std::optional<std::string> tool;
  /// "private", "host" or "none". Unset: as $PINFOLD_BUILD_NETWORK says, else private where that can be
  /// had, else none.
  std::optional<std::string> network;
  /// "oci" or "chroot". Unset: as $BUILDAH_ISOLATION says, else oci.
  std::optional<std::string> isolation;
  bool no_cache = false;
  bool pull = false;
  bool insecure = false;
};

Archive build(const BuildOptions& options, Tools& tools, Progress& progress);

}  // namespace pinfold::image
