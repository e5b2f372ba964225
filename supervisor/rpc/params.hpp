// Reads a call's parameters by name and type. Every mistake is INVALID_REQUEST, and names the parameter.
// A null counts as left out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

[[noreturn]] inline void invalid(const std::string& message) {
  throw Error(ErrorCode::kInvalidRequest, message);
}

class Params {
 public:
  /// `known` lists the keys, separated by spaces; any other is refused here.
  Params(Json object, std::string_view known, std::string prefix = "");

  /// Takes the value out, whatever its type. Null if it was left out.
  Json take(const std::string& key);
  std::optional<std::string> text(const std::string& key);
  std::string required_text(const std::string& key);
  /// Either `text_key` as text, or `base64_key` decoded.
  std::optional<std::string> bytes(const std::string& text_key, const std::string& base64_key);
  std::optional<double> number(const std::string& key);
  std::optional<std::uint64_t> count(const std::string& key);
  bool flag(const std::string& key);
  std::optional<std::vector<std::string>> texts(const std::string& key);
  std::map<std::string, std::string> texts_by_name(const std::string& key);
  [[nodiscard]] bool holds_object(const std::string& key) const {
    return object_.contains(key) && object_[key].is_object();
  }
  Params object(const std::string& key, std::string_view known);

  template <class Enum>
  std::optional<Enum> choice(const std::string& key) {
    const auto index = index_among(key, kNames<Enum>);
    return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
  }

 private:
  std::optional<std::size_t> index_among(const std::string& key, std::span<const std::string_view> names);
  [[noreturn]] void wrong(const std::string& key, std::string_view expected, const Json& found) const;

  Json object_;
  std::string prefix_;
};

}  // namespace pinfold::supervisor
