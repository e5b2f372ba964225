#include "clients/cli/nearest.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>

namespace pinfold::cli {
namespace {

/// No name is this long, and the comparison takes time and memory in proportion.
constexpr std::size_t kLongestTyped = 64;

/// Drops the leading dashes and the letter case, which are no part of what was meant.
std::string letters_of(std::string_view name) {
  std::string letters(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  for (char& letter : letters) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return letters;
}

/// Counts the letters that must be added, dropped, changed, or swapped with a neighbour.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t i = 0; i <= from.size(); ++i) cost[i][0] = i;
  for (std::size_t j = 0; j <= to.size(); ++j) cost[0][j] = j;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t change = from[i - 1] == to[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[from.size()][to.size()];
}

/// A name that was cut short or drawn out, as in --mem or --environment, ranks between one slip and two.
std::size_t remoteness(const std::string& typed, const std::string& name) {
  const std::size_t slips = edit_distance(typed, name);
  if (slips <= 1) return slips;
  if (name.starts_with(typed) || (name.size() > 2 && typed.starts_with(name))) return 2;
  const std::size_t longer = std::max(typed.size(), name.size());
  return slips * 5 <= longer * 2 || (slips == 2 && longer > 3) ? slips + 1 : SIZE_MAX;
}

}  // namespace

std::string suggest_nearest(std::string_view typed, const std::vector<std::string>& names) {
  const std::string letters = letters_of(typed.substr(0, kLongestTyped));
  if (letters.size() < 2) return "";
  std::string suggestion;
  std::size_t least = SIZE_MAX;
  for (const std::string& name : names) {
    const std::size_t distance = remoteness(letters, letters_of(name));
    if (distance >= least) continue;
    least = distance;
    suggestion = "; did you mean " + name + "?";
  }
  return suggestion;
}

}  // namespace pinfold::cli
