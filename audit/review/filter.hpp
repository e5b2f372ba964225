#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

/// An entry must pass every test that is set, and one of the values of each.
struct Filter {
  /// Times are in the form that the log writes.
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::uint32_t> callers;
  std::vector<std::string> statuses;
  std::vector<std::string> backends;
  std::vector<std::string> profiles;
  /// NAME or NAME=VALUE. Each must be there.
  std::vector<std::string> labels;
  /// Each must be in some string of the entry, in any letter case.
  std::vector<std::string> texts;
  /// Events too.
  bool all = false;

  [[nodiscard]] bool passes(const Json& entry) const;
};

/// From "2h" (ago), "2026-01-31", or that with a time and perhaps a zone. UTC unless it says otherwise.
std::string parse_moment(std::string_view text);
/// Empty if it is not a date and time.
std::optional<double> unix_time_of(std::string_view text);
std::string parse_status(std::string_view text);

}  // namespace pinfold::admin
