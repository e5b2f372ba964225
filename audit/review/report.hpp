// One HTML page that needs nothing else. It is whole without its script, which only filters.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>
#include <string>

#include "audit/review/entries.hpp"
#include "audit/review/verdict.hpp"

namespace pinfold::admin {

class Report {
 public:
  /// Each of its two lists keeps the newest `limit` entries. The counts and the timeline cover all.
  explicit Report(std::size_t limit) : limit_(limit) {}

  void add(const Json& entry);
  [[nodiscard]] std::string page(const Finding& finding, const std::string& source) const;

 private:
  /// Refused, limit hit, failed, other.
  using Counts = std::array<std::uint64_t, 4>;

  struct List {
    std::deque<std::string> rows;
    std::uint64_t total = 0;
  };

  [[nodiscard]] std::string timeline() const;
  [[nodiscard]] std::string filters() const;
  static std::string section(const List& list, std::string_view id, std::string_view title);

  std::size_t limit_;
  List attention_;
  List others_;
  Counts counts_{};
  std::map<std::int64_t, Counts> by_second_;
  /// The values of each filter.
  std::map<std::string, std::set<std::string>> choices_;
};

}  // namespace pinfold::admin
