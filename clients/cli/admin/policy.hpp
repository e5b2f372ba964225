// `pinfold policy`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pinfold/request.hpp"
#include "policy/policy.hpp"

namespace pinfold::admin {

/// Prints the file's problems. Returns nothing if one is an error.
std::optional<policy::Policy> load_policy(const std::string& path);

int policy_check(const std::vector<std::string>& paths);

struct ExplainOptions {
  std::string path;
  /// Unset: this process.
  std::optional<std::string> caller;
  std::vector<std::string> groups;
  ExecRequest request;
};

int policy_explain(const ExplainOptions& options);

}  // namespace pinfold::admin
