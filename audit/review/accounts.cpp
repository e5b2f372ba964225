#include "audit/review/accounts.hpp"

#include <grp.h>
#include <pwd.h>

#include <map>

#include <climits>

#include "base/error.hpp"
#include "base/units.hpp"

namespace pinfold::admin {

base::Caller account_named(const std::string& name) {
  const bool numeric =
      !name.empty() && name.size() < 11 && name.find_first_not_of("0123456789") == std::string::npos;
  const auto number = static_cast<uid_t>(numeric ? base::parse_count(name) : 0);
  const passwd* user = numeric ? ::getpwuid(number) : ::getpwnam(name.c_str());
  if (user == nullptr && numeric) return {.uid = number, .gid = number};
  if (user == nullptr)
    throw base::Failure(base::Cause::kNotFound, "there is no user '" + name + "' on this host");
  base::Caller caller{.uid = user->pw_uid, .gid = user->pw_gid, .groups = std::vector<gid_t>(NGROUPS_MAX)};
  int count = NGROUPS_MAX;
  base::check(::getgrouplist(std::string(user->pw_name).c_str(), caller.gid, caller.groups.data(), &count),
              "list the groups of", name);
  caller.groups.resize(static_cast<std::size_t>(count));
  return caller;
}

std::string name_of_uid(std::uint32_t uid) {
  static std::map<std::uint32_t, std::string> known;
  const auto [entry, is_new] = known.try_emplace(uid, std::to_string(uid));
  if (const passwd* user = is_new ? ::getpwuid(uid) : nullptr)
    entry->second = user->pw_name + ("(" + entry->second + ")");
  return entry->second;
}

}  // namespace pinfold::admin
