#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::base {
namespace {

struct Unit {
  std::string_view spellings;
  double factor;
};

constexpr std::array<Unit, 5> kSizeUnits{{
    {"b byte bytes", 1},
    {"k kb ki kib", 0x1p10},
    {"m mb mi mib", 0x1p20},
    {"g gb gi gib", 0x1p30},
    {"t tb ti tib", 0x1p40},
}};
constexpr std::array<Unit, 5> kTimeUnits{{
    {"ms msec millisecond milliseconds", 0.001},
    {"s sec secs second seconds", 1},
    {"m min mins minute minutes", 60},
    {"h hr hrs hour hours", 3600},
    {"d day days", 86400},
}};
constexpr double kLargestExact = 0x1p53;

/// A number, and the factor of its unit if it had one.
struct Term {
  double number = 0;
  std::optional<double> factor;
};

void skip_space(std::string_view& text) {
  for (bool found = true; found;) {
    found = false;
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00A0", "\u202F"}) {
      if (!text.starts_with(space)) continue;
      text.remove_prefix(space.size());
      found = true;
    }
  }
}

std::optional<Term> take_term(std::string_view& text, std::span<const Unit> units) {
  skip_space(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  Term term;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), term.number);
  if (error != std::errc{} || end != digits.end()) return std::nullopt;
  text.remove_prefix(digits.size());
  skip_space(text);
  std::string word;
  for (; !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) != 0; text.remove_prefix(1)) {
    word.push_back(static_cast<char>(std::tolower(text[0])));
  }
  skip_space(text);
  for (const Unit& unit : units) {
    if (std::ranges::count(split(unit.spellings, ' '), word) > 0) term.factor = unit.factor;
  }
  return word.empty() || term.factor ? std::optional(term) : std::nullopt;
}

[[noreturn]] void refuse(std::string_view text, std::string_view expected) {
  throw Failure(Cause::kInvalid, "'" + std::string(text) + "' is not " + std::string(expected));
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  std::string_view rest = text;
  const auto term = take_term(rest, kSizeUnits);
  if (!term || !rest.empty()) refuse(text, "a size, such as 512M, 512MiB or 1.5g");
  const double factor = term->factor.value_or(1);
  if (factor == 1 && term->number != std::floor(term->number))
    refuse(text, "a whole number of bytes: add a unit");
  if (term->number * factor > kLargestExact) refuse(text, "a size that any machine has");
  return static_cast<std::uint64_t>(term->number * factor);
}

double parse_seconds(std::string_view text) {
  std::string_view rest = text;
  double seconds = 0;
  std::optional<double> last_factor;
  do {
    const auto term = take_term(rest, kTimeUnits);
    // Units go from large to small. A bare number must stand alone: "1h30" might be minutes or seconds.
    const bool in_order = term && (term->factor ? term->factor < last_factor.value_or(kLargestExact)
                                                : !last_factor && rest.empty());
    if (!term || !in_order) refuse(text, "a time, such as 90s, 2m or 1h30m");
    last_factor = term->factor;
    seconds += term->number * term->factor.value_or(1);
  } while (!rest.empty());
  return seconds;
}

double parse_number(std::string_view text) {
  std::string_view rest = text;
  const auto term = take_term(rest, {});
  if (!term || !rest.empty()) refuse(text, "a number, such as 2 or 0.5");
  return term->number;
}

std::uint64_t parse_count(std::string_view text) {
  std::string_view rest = text;
  const auto term = take_term(rest, {});
  if (!term || !rest.empty() || text.find('.') != std::string_view::npos || term->number > kLargestExact) {
    refuse(text, "a whole number");
  }
  return static_cast<std::uint64_t>(term->number);
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array kNames{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kNames.size(); ++unit) value /= 1024;
  std::array<char, 32> text{};
  (void)std::snprintf(text.data(), text.size(), "%.4g %s", value, kNames[unit]);
  return text.data();
}

}  // namespace pinfold::base
