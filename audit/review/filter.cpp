#include "audit/review/filter.hpp"

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/units.hpp"
#include "pinfold/names.hpp"

namespace pinfold::admin {
namespace {

bool holds_text(const Json& value, const std::string& wanted) {
  if (value.is_structured())
    return std::any_of(value.begin(), value.end(),
                       [&](const Json& part) { return holds_text(part, wanted); });
  const auto folded = [](unsigned char letter) { return std::tolower(letter); };
  return value.is_string() &&
         (wanted.empty() ||
          !std::ranges::search(value.get_ref<const std::string&>(), wanted, {}, folded, folded).empty());
}

bool has_label(const Json& entry, const std::string& label) {
  const std::size_t equals = label.find('=');
  const Json& value = member(member(entry, "labels"), label.substr(0, equals).c_str());
  return equals == std::string::npos ? !value.is_null() : value == label.substr(equals + 1);
}

bool has_status(const Json& entry, const std::string& status) {
  if (status == "failed") return entry.contains("error_code") && member(entry, "status") != "refused";
  if (status == "warned" || status == "blocked") {
    const Json& facts = member(entry, "did");
    return std::any_of(facts.begin(), facts.end(),
                       [&](const Json& fact) { return member(fact, "what") == status; });
  }
  if (status == "limit_hit") return entry.contains("limits_hit") || member(entry, "status") == "timed_out";
  return member(entry, "status") == status;
}

}  // namespace

bool Filter::passes(const Json& entry) const {
  const auto one_of = [](const auto& values, const auto& holds) {
    return values.empty() || std::ranges::any_of(values, holds);
  };
  const std::string time = text_in(entry, "time");
  return (all || is_call(entry)) && (!since || time >= *since) && (!until || time < *until) &&
         one_of(callers, [&](std::uint32_t uid) { return member(member(entry, "caller"), "uid") == uid; }) &&
         one_of(statuses, [&](const std::string& status) { return has_status(entry, status); }) &&
         one_of(backends, [&](const std::string& name) { return member(entry, "backend") == name; }) &&
         one_of(profiles, [&](const std::string& name) { return member(entry, "profile") == name; }) &&
         std::ranges::all_of(labels, [&](const std::string& label) { return has_label(entry, label); }) &&
         std::ranges::all_of(texts, [&](const std::string& text) {
           return holds_text(subject_of(entry), text) || holds_text(entry, text);
         });
}

std::optional<double> unix_time_of(std::string_view text) {
  const std::string whole(text);
  std::tm fields{};
  const char* rest = ::strptime(whole.c_str(), "%Y-%m-%d", &fields);
  if (rest == nullptr || whole.find('-') != 4) return std::nullopt;
  double fraction = 0;
  if (*rest == 'T' || *rest == ' ') rest = ::strptime(rest + 1, "%H:%M", &fields);
  if (rest != nullptr && *rest == ':') rest = ::strptime(rest + 1, "%S", &fields);
  if (rest != nullptr && *rest == '.') fraction = std::strtod(rest, const_cast<char**>(&rest));
  if (rest != nullptr && *rest != '\0') rest = ::strptime(rest, "%z", &fields);
  if (rest == nullptr || *rest != '\0' || fraction >= 1) return std::nullopt;
  const long zone = fields.tm_gmtoff;
  const int day = fields.tm_mday;
  const auto seconds = static_cast<double>(::timegm(&fields) - zone);
  return fields.tm_mday == day ? std::optional(seconds + fraction)
                               : std::nullopt;  // This refuses the 30th of February.
}

std::string parse_moment(std::string_view text) {
  if (const auto time = unix_time_of(text)) return audit::format_time(*time);
  try {
    const auto now = static_cast<double>(std::time(nullptr));
    // A bare number could be a year, a time since 1970 or seconds ago.
    if (text.find_first_not_of("0123456789.") != std::string_view::npos)
      return audit::format_time(now - std::min(base::parse_seconds(text), now));
  } catch (const base::Failure&) {
    return parse_moment("");
  }
  throw base::Failure(
      base::Cause::kInvalid,
      "give how long ago, such as 2h; or a time, such as 2026-01-31 or 2026-01-31T14:00+01:00");
}

std::string parse_status(std::string_view text) {
  std::vector<std::string_view> names(kNames<Status>.begin() + 1, kNames<Status>.end());
  names.insert(names.end(), {"refused", "running", "waiting", "applied", "undone", "failed", "limit_hit",
                             "warned", "blocked"});
  if (std::ranges::count(names, text) == 0)
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is not one of {}", text, fmt::join(names, ", ")));
  return std::string(text);
}

}  // namespace pinfold::admin
