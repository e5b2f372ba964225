// From the text of a policy file to a policy. docs/policy.md has the format.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policy/policy.hpp"

namespace pinfold::policy {

/// What only the system can say. Each gives nothing for what does not exist.
struct Host {
  /// Who runs the daemon.
  std::uint32_t owner = 0;
  std::function<std::optional<std::uint32_t>(const std::string&)> uid_of;
  std::function<std::optional<std::uint32_t>(const std::string&)> gid_of;
  std::function<std::optional<std::string>(std::uint32_t)> home_of;
  /// With every link resolved, as far as the path exists.
  std::function<std::string(const std::string&)> real_path;
  std::function<bool(const std::string&)> exists;
};

struct Problem {
  std::uint32_t line = 0;
  std::string message;
  /// Only a warning: the file can be used.
  bool harmless = false;
};

struct Parsed {
  /// Unset if any problem is an error. Its hash is for the caller to fill in.
  std::optional<Policy> policy;
  /// In the order of their lines.
  std::vector<Problem> problems;
};

Parsed parse_policy(std::string_view text, const Host& host);

}  // namespace pinfold::policy
