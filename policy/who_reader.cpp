#include "policy/who_reader.hpp"

#include <fmt/format.h>

#include "base/units.hpp"

namespace pinfold::policy {

void add_to(base::Who& who, const Node& node, const Host& host, TableReader& table) {
  const std::string text = quantity_of(node);
  if (text == "*") return (void)(who.everyone = true);
  if (text == "$self") return who.uids.push_back(host.owner);
  const bool group = text.starts_with('@');
  const std::string name = text.substr(group ? 1 : 0);
  if (name.empty() || name.starts_with('-') || name.starts_with('$') ||
      name.find_first_of(",*:") != std::string::npos)
    refuse_value(
        fmt::format(R"('{}' must be one user or @group, by name or number; or "$self" or "*")", text));
  std::optional<std::uint64_t> id;
  if (name.find_first_not_of("0123456789") == std::string::npos) {
    id = base::parse_count(name);
  } else {
    id = (group ? host.gid_of : host.uid_of)(name);
  }
  // Not an error, or removing an account would keep the daemon from starting. It grants nothing.
  if (!id)
    return table.warn(node, fmt::format("there is no {} '{}' on this host", group ? "group" : "user", name));
  if (*id >= UINT32_MAX) refuse_value(fmt::format("'{}' is beyond the last id, 4294967294", text));
  (group ? who.gids : who.uids).push_back(static_cast<std::uint32_t>(*id));
}

}  // namespace pinfold::policy
