// Which calls changed or read one of the host's paths.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

class PathSearch {
 public:
  /// Each is absolute. A folder stands for all that is in it.
  explicit PathSearch(std::vector<std::string> paths) : paths_(std::move(paths)) {}

  /// Takes every entry in turn. If it is a match, returns it with a sentence for each reason as `matched`.
  std::optional<Json> match(const Json& entry);
  /// Counts a command that could reach the path, and whose record would not say so.
  void count_blind_spot(const Json& entry);
  /// A sentence for each kind of command that the answer cannot cover.
  [[nodiscard]] std::vector<std::string> blind_spots() const;

 private:
  /// With `below`, `path` is a folder of which some unknown part is meant.
  [[nodiscard]] bool meets(const std::string& path, bool below) const;
  [[nodiscard]] Json matches_of_write(const Json& entry) const;

  std::vector<std::string> paths_;
  /// The matching facts of each change set.
  std::map<std::string, std::vector<Json>> sets_;
  std::uint64_t untracked_ = 0;
  std::uint64_t unrecorded_ = 0;
};

}  // namespace pinfold::admin
