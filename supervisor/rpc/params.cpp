#include "supervisor/rpc/params.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/files.hpp"

namespace pinfold::supervisor {

Params::Params(Json object, std::string_view known, std::string prefix)
    : object_(object.is_null() ? Json::object() : std::move(object)), prefix_(std::move(prefix)) {
  if (!object_.is_object()) invalid(fmt::format("params must be an object, not {}", object_.type_name()));

  for (const auto& item : object_.items()) {
    if (std::ranges::any_of(std::views::split(known, ' '),
                            [&](const auto& key) { return std::ranges::equal(key, item.key()); }))
      continue;
    const std::vector<std::string> keys = base::split(known, ' ');
    invalid(
        fmt::format("unknown parameter '{}{:.100}'; {}", prefix_, item.key(),
                    keys.empty() ? "there are none" : fmt::format("known are {}", fmt::join(keys, ", "))));
  }
}

void Params::wrong(const std::string& key, std::string_view expected, const Json& found) const {
  // The message goes into the log, which must hold no variable's value, and no piece of a secret that is cut
  // too short to be redacted.
  const bool quoted =
      !found.is_structured() && !key.starts_with("env") && (!found.is_string() || found.dump().size() <= 60);
  invalid(fmt::format(
      "{}{:.100} must be {}, not {}", prefix_, key.substr(0, key.find('=')), expected,
      quoted ? found.dump() : fmt::format("{} {}", found.is_structured() ? "an" : "a", found.type_name())));
}

Json Params::take(const std::string& key) {
  const auto found = object_.find(key);
  return found == object_.end() ? Json() : std::move(*found);
}

std::optional<std::string> Params::text(const std::string& key) {
  Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) wrong(key, "a string", value);
  return std::move(value.get_ref<std::string&>());
}

std::string Params::required_text(const std::string& key) {
  auto value = text(key);
  if (!value) invalid(fmt::format("{}{} is missing", prefix_, key));
  return std::move(*value);
}

std::optional<std::string> Params::bytes(const std::string& text_key, const std::string& base64_key) {
  auto plain = text(text_key);
  const auto encoded = text(base64_key);
  if (!encoded) return plain;
  if (plain) invalid(fmt::format("give only one of {} and {}", text_key, base64_key));
  auto decoded = base::from_base64(*encoded);
  if (!decoded) invalid(fmt::format("{} must be padded standard base64, with no white space", base64_key));
  return decoded;
}

std::optional<double> Params::number(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_number()) wrong(key, "a number", value);
  return value.get<double>();
}

std::optional<std::uint64_t> Params::count(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (value.is_number_unsigned()) return value.get<std::uint64_t>();
  // Some languages write every number as 1e9 or 512.0.
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > 0x1p53 || number != std::floor(number))
    wrong(key, "a whole number from 0 up", value);
  return static_cast<std::uint64_t>(number);
}

bool Params::flag(const std::string& key) {
  const Json value = take(key);
  if (!value.is_null() && !value.is_boolean()) wrong(key, "true or false", value);
  return value == true;
}

std::optional<std::vector<std::string>> Params::texts(const std::string& key) {
  Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_array()) wrong(key, "an array of strings", value);
  std::vector<std::string> texts;
  for (Json& element : value) {
    if (!element.is_string()) wrong(fmt::format("{}[{}]", key, texts.size()), "a string", element);
    texts.push_back(std::move(element.get_ref<std::string&>()));
  }
  return texts;
}

std::map<std::string, std::string> Params::texts_by_name(const std::string& key) {
  const Json value = take(key);
  if (!value.is_null() && !value.is_object()) wrong(key, "an object of strings", value);
  std::map<std::string, std::string> texts;
  for (const auto& item : value.items()) {
    if (!item.value().is_string()) wrong(fmt::format("{}.{}", key, item.key()), "a string", item.value());
    texts[item.key()] = item.value();
  }
  return texts;
}

Params Params::object(const std::string& key, std::string_view known) {
  Json value = take(key);
  if (!value.is_null() && !value.is_object()) wrong(key, "an object", value);
  return {std::move(value), known, prefix_ + key + "."};
}

std::optional<std::size_t> Params::index_among(const std::string& key,
                                               std::span<const std::string_view> names) {
  const auto name = text(key);
  if (!name) return std::nullopt;
  const auto found = std::ranges::find(names, *name);
  if (found == names.end()) wrong(key, fmt::format("one of {}", fmt::join(names, ", ")), *name);
  return found - names.begin();
}

}  // namespace pinfold::supervisor
