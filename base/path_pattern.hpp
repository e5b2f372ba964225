// The patterns of change rules and hidden paths. docs/policy.md says how they are written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::base {

/// It reads a path one name at a time and never goes back, so its cost is linear in the path.
class PathPattern {
 public:
  /// Bit N is set if the names so far can end with the pattern's first N names.
  using Progress = std::uint64_t;
  static constexpr std::size_t kMaxNames = 60;

  explicit PathPattern(std::string_view text);

  [[nodiscard]] bool is_absolute() const { return absolute_; }
  [[nodiscard]] Progress start() const { return past_empty_runs(1); }
  [[nodiscard]] Progress after(Progress progress, std::string_view name) const;
  /// The same for each name in `path`.
  [[nodiscard]] Progress after_path(Progress progress, std::string_view path) const;
  /// Whether the path matches, or lies in a folder that does.
  [[nodiscard]] bool matched(Progress progress) const { return (progress >> names_.size()) != 0; }
  /// Whether the path is where a folder above a match would be.
  [[nodiscard]] static bool is_above(Progress progress) { return progress > 1; }
  /// The same, but only for a folder whose name the pattern spells out.
  [[nodiscard]] bool is_named_above(Progress progress, std::string_view name) const;

 private:
  /// A "**" may stand for no folder at all.
  [[nodiscard]] Progress past_empty_runs(Progress progress) const;

  bool absolute_;
  std::vector<std::string> names_;
  /// A bit for each of `names_` that is "**".
  Progress runs_ = 0;
};

/// Whether `path` matches one of `patterns`, or lies in a folder that does.
bool matches_a_pattern(std::string_view path, const std::vector<std::string>& patterns);

}  // namespace pinfold::base
