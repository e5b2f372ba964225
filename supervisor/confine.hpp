#pragma once

#include <optional>
#include <string>

#include "monitor/supervisor_messages.hpp"

namespace pinfold::supervisor {

/// Makes `root` the whole file system, takes `account` if given, drops every capability and loads the filter.
/// Any failure is fatal but one: an ordinary user cannot change root on a host that bars user namespaces.
/// A warning for callers is then returned, since such a daemon can only run native commands anyway.
/// Call it before any thread starts.
std::string confine(const std::optional<Account>& account, int root);

}  // namespace pinfold::supervisor
