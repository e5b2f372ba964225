#include "policy/totals_reader.hpp"

#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/units.hpp"

namespace pinfold::policy {
namespace {

/// A sandbox and an interpreter do not fit in less.
constexpr std::uint64_t kLeastTotalBytes = 16 << 20;

double total_size_of(std::string_view text) {
  const std::uint64_t bytes = base::parse_size(text);
  if (bytes < kLeastTotalBytes)
    refuse_value(R"(must be at least 16 MiB: give a unit, as in "16GiB", or a share, as in "80%")");
  return static_cast<double>(bytes);
}

double total_cpus_of(std::string_view text) {
  const double cpus = base::parse_number(text);
  if (!base::kCpus.holds(cpus))
    refuse_value(fmt::format("must be from {} to {}, or a share", base::kCpus.least, base::kCpus.most));
  return cpus;
}

std::optional<Amount> amount_of(const Node& node, double (*parse)(std::string_view)) {
  std::string text = quantity_of(node);
  if (text == "unlimited") return std::nullopt;
  if (!text.ends_with('%')) return Amount{.value = parse(text), .named = true};
  text.erase(text.find_last_not_of("% ") + 1);
  const double percent = base::parse_number(text);
  if (percent < 1 || percent > 100) refuse_value("a share must be from 1% to 100%");
  return Amount{.value = percent / 100, .is_share = true, .named = true};
}

void read_total(TableReader& table, Total& total) {
  table.value("cpus", [&](const Node& node) { total.cpus = amount_of(node, total_cpus_of); });
  table.value("memory", [&](const Node& node) { total.memory = amount_of(node, total_size_of); });
  table.value("disk", [&](const Node& node) { total.disk = amount_of(node, total_size_of); });
}

}  // namespace

void read_totals(TableReader& table, Totals& totals) {
  for (const auto& [key, total] : {std::pair("host", &totals.host), {"caller", &totals.caller}}) {
    table.value(key, [&table, key = key, total = total](const Node& node) {
      table.within(node, key, [total](TableReader& inner) { read_total(inner, *total); });
    });
  }
}

}  // namespace pinfold::policy
