// One connection from a sandbox, from its request to its last byte. It blocks, on a thread of its own.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/proxy/messages.hpp"

namespace pinfold::proxy {

struct ConnectionPolicy {
  /// Both must allow a host: the profile as it is now, and the sandbox's own list.
  const Grant& grant;
  const std::vector<std::string>& allow;
  /// Readable once the sandbox has ended.
  int ended;
  std::function<void(const Traffic&)> report;
};

void serve_connection(base::Fd socket, std::uint64_t number, const ConnectionPolicy& policy) noexcept;

}  // namespace pinfold::proxy
