// The half of a plan that says where: the back end, its files, its network and its limits.
#pragma once

#include <string_view>

#include "policy/plan.hpp"

namespace pinfold::policy {

/// Fills those in from `plan.request` and `plan.profile`, or throws.
void choose_place(const Unavailable& unavailable, Plan& plan);

/// The same for the network alone.
void choose_network(const Profile& profile, Plan& plan);

/// Throws POLICY_DENIED: "profile 'x' (key, line N) `what`".
[[noreturn]] void deny(const Profile& profile, std::string_view key, std::string_view what);

/// `asked`, else the default. Throws if it is above the ceiling.
template <class T>
T within_ceiling(std::string_view name, const std::optional<T>& asked, const Profile& profile,
                 std::string_view key, const Limit<T>& rule);

/// Whether a request may be shown that path, judged by its text.
bool may_read(const Profile& profile, const std::string& path);

}  // namespace pinfold::policy
