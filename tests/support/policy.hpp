#pragma once

#include <string>

#include "policy/file.hpp"

namespace pinfold::test {

/// On a host where the daemon is uid 7's, "ann" is 1000, "@agents" is 50, /link leads to /srv, and only what
/// starts with /gone is missing.
inline policy::Parsed parse_on_paper(const std::string& text) {
  using Id = std::optional<std::uint32_t>;
  return policy::parse_policy(
      text, {.owner = 7,
             .uid_of =
                 [](const std::string& name) {
                   return name == "root" ? Id(0) : name == "ann" ? Id(1000) : Id();
                 },
             .gid_of = [](const std::string& name) { return name == "agents" ? Id(50) : Id(); },
             .home_of = [](std::uint32_t uid) { return "/home/" + std::to_string(uid); },
             .real_path = [](const std::string& path) { return path == "/link" ? "/srv" : path; },
             .exists = [](const std::string& path) { return !path.starts_with("/gone"); }});
}

}  // namespace pinfold::test
