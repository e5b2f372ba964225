// The shares of the policy that the launcher, the broker and the proxy get.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"
#include "isolation/proxy/messages.hpp"
#include "monitor/options.hpp"
#include "policy/policy.hpp"

namespace pinfold::monitor {

/// `policy_path`, unless empty, and every route's secret are hidden from every sandbox.
launcher::Grants grants_of(const policy::Policy& policy, const std::string& policy_path,
                           const launcher::HostReport& host);

/// This daemon's socket, state and images, and the usual places of other daemons' and of the Docker Engine's.
std::vector<std::string> hidden_paths(const Options& options, const std::string& image_dir);

/// Reads the routes' files. Throws if one cannot be used, or anyone but the daemon's user could read a
/// secret.
proxy::Grants proxy_grants_of(const policy::Policy& policy);

}  // namespace pinfold::monitor
