// Git's config files: their grammar, as git-config(1) gives it, and which settings can make git run a
// program.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::guard {

struct Setting {
  /// These two are in lower case.
  std::string section;
  std::optional<std::string> subsection;
  std::string key;
  /// Unset for a bare key, which means true.
  std::optional<std::string> value;
  bool operator==(const Setting&) const = default;

  [[nodiscard]] bool is(std::string_view in_section, std::string_view name) const {
    return section == in_section && key == name;
  }
  [[nodiscard]] bool is_true() const;
  /// Whether it can name a program, or a place where git looks for programs or for more settings. It errs
  /// towards yes.
  [[nodiscard]] bool can_run_a_program() const;
};

struct Settings {
  std::vector<Setting> list;
  /// False if the list ends where the text stops making sense.
  bool whole = true;
};

Settings parse_settings(std::string_view text);
/// With every value in quotes, so that git can read it in only one way.
std::string format_settings(const std::vector<Setting>& list);

}  // namespace pinfold::guard
