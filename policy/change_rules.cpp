#include "policy/change_rules.hpp"

namespace pinfold::policy {
Verdict judge_changes(const Profile&, const std::string&, const std::vector<ChangedPath>&) { return {}; }
}  // namespace pinfold::policy
