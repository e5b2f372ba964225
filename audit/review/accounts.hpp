#pragma once

#include <string>

#include "base/peer.hpp"

namespace pinfold::admin {

/// By name or uid, with the groups that a login would give. Throws if a name is unknown.
base::Caller account_named(const std::string& name);
/// "ann(1000)", by this host's accounts; or just the number.
std::string name_of_uid(std::uint32_t uid);

}  // namespace pinfold::admin
