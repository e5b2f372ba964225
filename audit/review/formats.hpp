// An entry as text. Whatever a caller wrote stays text: in a terminal, and in a spreadsheet.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

struct Format {
  std::string_view name;
  std::string (*header)();
  /// Ends with a newline, unless there is nothing to say of it.
  std::string (*lines)(const Json& entry);
};

/// table, json, csv or ocsf. Throws for any other.
const Format& format_named(std::string_view name);

/// "exited 2", "refused POLICY_DENIED", "out_of_memory (memory)".
std::string outcome_of(const Json& entry);
/// Each member by its dotted name, the telling ones first. The values are not yet printable.
std::vector<std::pair<std::string, std::string>> details_of(const Json& entry);

/// OCSF 1.1 Process Activity, an event a line: a launch and a termination for a command that ran, a failed
/// launch for one that did not, and nothing for any other entry.
std::string ocsf_lines(const Json& entry);

}  // namespace pinfold::admin
