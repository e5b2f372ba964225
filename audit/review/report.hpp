// One HTML page that needs nothing else. It holds every entry as data, and its script shows a screenful at a
// time. A text that occurs again is held once.
#pragma once

#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "audit/review/entries.hpp"
#include "audit/review/verdict.hpp"

namespace pinfold::admin {

class Report {
 public:
  /// Throws once the page would be too large for a browser.
  void add(const Json& entry);
  [[nodiscard]] std::string page(const Finding& finding, const std::string& source) const;

 private:
  /// Refused or blocked, limit hit, failed, other.
  using Counts = std::array<std::uint64_t, 4>;

  /// The text's place in `texts_`.
  std::size_t number_of(const std::string& text);
  [[nodiscard]] std::string chart() const;

  /// These three are the items of JSON arrays, each followed by a comma. report.js describes them.
  std::string texts_;
  std::string shapes_;
  std::string rows_;
  std::unordered_map<std::string, std::size_t> numbers_;
  std::map<std::vector<std::size_t>, std::size_t> shape_numbers_;
  Counts counts_{};
  std::map<std::int64_t, Counts> by_second_;
};

}  // namespace pinfold::admin
