// The sandbox's own users and hosts.
#pragma once

#include <map>
#include <string>

#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// Returns each file's content by its path. `passwd` and `group` are an image's, or empty.
std::map<std::string, std::string> name_files(const Launch& launch, const std::string& passwd,
                                              const std::string& group);

/// For a sandbox with no image: those, and the other files that it gets in place of the host's.
std::map<std::string, std::string> own_files(const Launch& launch, int proc,
                                             const std::vector<Hidden>& hidden);

}  // namespace pinfold::launcher
