// Judging what a command did, by a profile's `change_rules`.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "policy/policy.hpp"

namespace pinfold::policy {

struct ChangedPath {
  /// Relative in the workspace, and absolute in another folder.
  std::string path;
  bool deleted = false;
  bool is_folder = false;
  bool is_link = false;
};

struct Verdict {
  /// The strictest action of the rules that match, other than `kWarn`.
  Permission action = Permission::kAllow;
  /// For a person: each rule with that action, its line, its reason and what it matched.
  std::string rule;
  /// The indexes of the first few hundred paths that a rule's `paths` matched.
  std::vector<std::size_t> matched;
  /// A sentence for each rule that matches and only warns.
  std::vector<std::string> warned;
};

/// `workspace` is the real path that relative paths count from.
Verdict judge_changes(const Profile& profile, const std::string& workspace,
                      const std::vector<ChangedPath>& paths);

}  // namespace pinfold::policy
