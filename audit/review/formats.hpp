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
/// Names and values. Neither is printable yet.
using Details = std::vector<std::pair<std::string, std::string>>;
/// Each member by its dotted name, the telling ones first. It leaves out what the story tells.
Details details_of(const Json& entry);
/// Its facts, by kind.
Details story_of(const Json& entry);

std::string json_line(const Json& entry);
/// The first `chars` of it, and how much is missing.
std::string shortened(const std::string& text, std::size_t chars);

}  // namespace pinfold::admin
