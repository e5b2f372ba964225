// Checks an apply or an undo against the host, and works out its steps. It writes nothing.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "isolation/changes/fold.hpp"

namespace pinfold::changes {

struct Plan {
  Journal journal;
  /// Paths at which the host is not as the changes expect. With any, the journal is of no use.
  std::set<std::string> conflicts;
  /// The sets that hold what the steps will displace.
  std::set<std::string> keepers;
};

Plan make_plan(const Setup& setup, const OpenSet& set, const std::vector<Folded>& changes, Purpose purpose);

/// As `equivalent`, but for a folder's set-group-id bit, which the kernel gives and takes by its own rules.
bool matches(const Version& found, const Version& expected);

}  // namespace pinfold::changes
