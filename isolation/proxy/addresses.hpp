// Which addresses a connection may go to. Pure: the resolver and the host's own addresses are given.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/hosts.hpp"

namespace pinfold::proxy {

/// Each as `base::Authority::host` writes it.
using Addresses = std::vector<std::string>;

/// False for loopback, private, link-local, multicast and reserved addresses, in any wrapping.
bool is_public(const std::string& address);

struct Resolver {
  std::function<Addresses(const std::string& name)> resolve;
  std::function<Addresses()> own_addresses;
};

/// Those that `target` has and may be reached at, from one look-up. A name that is not allowed is not looked
/// up. Throws a `base::Failure` whose cause is `kDenied` if there is none.
Addresses addresses_for(const base::Authority& target,
                        const std::function<bool(const base::Authority&)>& allowed, const Resolver& host);

}  // namespace pinfold::proxy
