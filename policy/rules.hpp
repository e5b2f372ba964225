// Command rules. They guide a model away from mistakes; what confines it is the sandbox.
#pragma once

#include <optional>
#include <vector>

#include "pinfold/request.hpp"
#include "policy/policy.hpp"

namespace pinfold::policy {

struct Match {
  const Rule* rule = nullptr;
  /// False if it is only that the command could turn out to match.
  bool certain = false;
};

/// Whether that `shell` reads its text and its options as /bin/sh does.
bool is_like_sh(const std::string& shell);

/// Whether a program that was started with these words is such a shell, and takes its commands from stdin.
bool runs_its_stdin(const std::vector<std::string>& argv);

/// Each rule that the request's program matches, or could. The strictest is first.
std::vector<Match> matching_rules(const std::vector<Rule>& rules, const ExecRequest& request);

}  // namespace pinfold::policy
