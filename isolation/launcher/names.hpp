// The sandbox's own users and hosts.
#pragma once

#include <map>
#include <string>

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// Returns each file's content by its path. `passwd` and `group` are an image's, or empty.
std::map<std::string, std::string> name_files(const Launch& launch, const std::string& passwd,
                                              const std::string& group);

}  // namespace pinfold::launcher
