#include "policy/file.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/units.hpp"
#include "policy/profile_reader.hpp"
#include "policy/redactor.hpp"
#include "policy/totals_reader.hpp"
#include "policy/who_reader.hpp"

namespace pinfold::policy {
namespace {

constexpr std::uint64_t kLeastRotateBytes = 4096;

void read_audit(TableReader& table, Audit& audit) {
  table.value("sync", [&](const Node& node) {
    audit.sync_each = choice_of(node, detail::list("grouped", "each")) == 1;
  });
  table.value("rotate", [&](const Node& node) {
    audit.rotate_bytes = base::parse_size(quantity_of(node));
    if (audit.rotate_bytes < kLeastRotateBytes)
      refuse_value(R"(must be at least 4 KiB: give a unit, as in "64MiB")");
  });
  table.value("compress", [&](const Node& node) { audit.compress = flag_of(node); });
  table.value("retire_after", [&](const Node& node) {
    // A bare 90 is more likely days than seconds, and a mistake here deletes records.
    if (node.is_number() || std::isdigit(static_cast<unsigned char>((" " + text_of(node)).back())) != 0)
      refuse_value(R"(needs a unit, as in "400d")");
    audit.retire_after_seconds = base::parse_seconds(text_of(node));
    if (*audit.retire_after_seconds < 1) refuse_value("must be at least a second");
  });
  table.value("retire_above", [&](const Node& node) {
    audit.retire_above_bytes = base::parse_size(quantity_of(node));
    if (*audit.retire_above_bytes < audit.rotate_bytes)
      refuse_value(R"(must be at least the size of one file, which is `rotate`: give a unit, as in "20GiB")");
  });
  table.value("redact_common", [&](const Node& node) { audit.redact_common = flag_of(node); });
  table.list("redact", [&](const Node& node) { (void)Redactor({audit.redact.emplace_back(text_of(node))}); });
}

void put_default_first(std::vector<Profile>& profiles, const std::string& name) {
  const auto found = std::ranges::find(profiles, name, &Profile::name);
  if (found != profiles.end()) return (void)std::rotate(profiles.begin(), found, found + 1);
  std::vector<std::string_view> names;
  names.reserve(profiles.size());
  for (const Profile& profile : profiles) names.emplace_back(profile.name);
  refuse_value(fmt::format("there is no profile '{}'{}", name,
                           names.empty() ? "" : fmt::format("; the nearest is '{}'", nearest(name, names))));
}

Policy read_policy(const toml::table& root, const Host& host, std::vector<Problem>& problems) {
  Policy policy;
  TableReader table(root, "", problems);
  table.value("version", [](const Node& node) {
    if (quantity_of(node) != "1") refuse_value("this release reads version 1 alone");
  });
  table.value("profiles", [&](const Node& node) {
    table.within(node, "profiles", [&](TableReader& profiles) {
      profiles.each([&](const std::string& name, const Node& /*profile*/) {
        policy.profiles.push_back(read_profile(name, *node.as_table(), host, problems));
      });
    });
  });
  table.value("default_profile",
              [&](const Node& node) { put_default_first(policy.profiles, text_of(node)); });
  if (!table.list("operators", [&](const Node& node) { add_to(policy.operators, node, host, table); }))
    policy.operators.uids = {host.owner};
  table.value("audit", [&](const Node& node) {
    table.within(node, "audit", [&](TableReader& audit) { read_audit(audit, policy.audit); });
  });
  table.value("totals", [&](const Node& node) {
    table.within(node, "totals", [&](TableReader& totals) { read_totals(totals, policy.totals); });
  });
  table.finish();
  // Most likely a file that an editor has not finished writing.
  if (policy.profiles.empty())
    problems.push_back({1, "there is no profile: add a table such as [profiles.agents]"});
  return policy;
}

}  // namespace

Parsed parse_policy(std::string_view text, const Host& host) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos)
    return {.problems = {{1, "the file is UTF-16, and TOML is UTF-8: save it as that"}}};
  Parsed parsed;
  try {
    parsed.policy = read_policy(toml::parse(text), host, parsed.problems);
  } catch (const toml::parse_error& error) {
    parsed.problems.push_back(
        {error.source().begin.line,
         fmt::format(
             "not valid TOML at column {}: {}. Text, sizes and times go in straight quotes, as \"512MiB\"",
             error.source().begin.column, error.description())});
  }
  std::set<std::pair<std::uint32_t, std::string>> seen;
  std::erase_if(parsed.problems, [&seen](const Problem& problem) {
    return !seen.emplace(problem.line, problem.message).second;
  });
  std::ranges::stable_sort(parsed.problems, {}, &Problem::line);
  if (!std::ranges::all_of(parsed.problems, &Problem::harmless)) parsed.policy.reset();
  return parsed;
}

}  // namespace pinfold::policy
