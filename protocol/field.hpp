// A row of the generated tables, and what can be done with each C++ type that a field may have. Only this
// library includes it. The walks in codec.cpp and views.cpp see a struct as rows and an untyped pointer, so
// they are compiled once and not for each struct.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "protocol/views.hpp"

namespace pinfold::protocol {

/// How a field's value is spelt on the wire, where its C++ type does not say.
enum class Form : std::uint8_t {
  kPlain,
  kBase64,
  kJsonText,
  /// A request's network: a name, or an object that holds the `kHosts` field.
  kNetwork,
  /// The hosts that go with `Network::kAllow`.
  kHosts,
};

enum class Log : std::uint8_t { kNever, kValue, kNames, kSize };
enum class Take : std::uint8_t { kCopy, kMove };

struct Type;

/// protocol.toml explains each rule.
struct Field {
  const Type* type;
  void* (*locate)(void* object);
  std::string_view name;
  std::string_view text_name{};
  Form form = Form::kPlain;
  bool required = false;
  bool omit = false;
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
  std::string_view if_empty{};
  Scope scope = Scope::kCall;
  bool repeatable = false;
  Log log = Log::kNever;
  std::string_view log_as{};
  std::string_view log_member{};
  std::string_view log_unless{};
  bool logged_apart = false;
  bool approver = false;

  /// The member in a const struct. It may be given only to functions that read, and with `Take::kCopy`.
  [[nodiscard]] void* in(const void* object) const { return locate(const_cast<void*>(object)); }
};

using Fields = std::span<const Field>;

template <class T>
Fields fields_of();
/// The fields of all methods' parameters that a refusal's record may hold.
std::span<const Field* const> logged_params();

/// Where a value is in the parameters. It is spelt out only for an error's message.
struct Path {
  const Path* parent;
  const Field& field;
  /// Empty for an item of a list.
  std::optional<std::string_view> key;
  std::size_t index = 0;
};

// "Parse" is the daemon's strict reading, which moves out of the JSON, and "read" is a client's lenient one.
// Neither is called for a null.
void parse_struct(Fields fields, Json& json, void* object, const Path* path);
void read_struct(Fields fields, const Json& json, void* object);
Json write_struct(Fields fields, void* object, Take take);
Json log_struct(Fields fields, const void* object);
bool struct_is_given(Fields fields, const void* object);
bool fits_struct(Fields fields, const Json& json);

std::string parse_text(Json& json, const Path& path);
std::string read_text(const Json& json, const Field& field);
Json write_text(std::string& text, const Field& field, Take take);
Json write_number(double number, const Field& field);
std::uint64_t parse_count(const Json& json, const Path& path);
std::size_t parse_name(const Json& json, std::span<const std::string_view> names, const Path& path);
Language parse_language(const Json& json, const Path& path);
void check_list(const Json& json, Fields of_items, const Path& path);
void check_keys(const Json& json, std::span<const std::string_view> names, const Path& path);
[[noreturn]] void wrong(const Path& path, std::string_view expected, const Json& found);

/// For a struct. The other types follow.
template <class T>
struct Codec {
  static void parse(Json& json, T& value, const Path& path) {
    parse_struct(fields_of<T>(), json, &value, &path);
  }
  static void read(const Json& json, T& value, const Field& /*field*/) {
    read_struct(fields_of<T>(), json, &value);
  }
  static Json write(T& value, const Field& /*field*/, Take take) {
    return write_struct(fields_of<T>(), &value, take);
  }
  static Json log(T& value, const Field& /*field*/) { return log_struct(fields_of<T>(), &value); }
  static bool given(const T& value) { return struct_is_given(fields_of<T>(), &value); }
  static bool fits(const Json& json) { return fits_struct(fields_of<T>(), json); }
};

/// What is logged as it is sent.
template <class T>
struct PlainCodec {
  static Json log(T& value, const Field& field) { return Codec<T>::write(value, field, Take::kCopy); }
};

template <>
struct Codec<std::string> {
  static void parse(Json& json, std::string& value, const Path& path) { value = parse_text(json, path); }
  static void read(const Json& json, std::string& value, const Field& field) {
    value = read_text(json, field);
  }
  static Json write(std::string& value, const Field& field, Take take) {
    return write_text(value, field, take);
  }
  static Json log(std::string& value, const Field& field) {
    return field.log == Log::kSize ? Json(value.size()) : Json(value);
  }
  static bool given(const std::string& value) { return !value.empty(); }
  static bool fits(const Json& json) { return json.is_string(); }
};

template <>
struct Codec<Json> : PlainCodec<Json> {
  static void parse(Json& json, Json& value, const Path& /*path*/) { value = std::move(json); }
  static void read(const Json& json, Json& value, const Field& /*field*/) { value = json; }
  static Json write(Json& value, const Field& /*field*/, Take take) {
    return take == Take::kMove ? Json(std::move(value)) : Json(value);
  }
  static bool given(const Json& value) { return !value.is_null(); }
  static bool fits(const Json& json) { return json.is_primitive(); }
};

template <class T>
  requires std::is_arithmetic_v<T>
struct Codec<T> : PlainCodec<T> {
  static constexpr bool kFlag = std::same_as<T, bool>;

  static void parse(Json& json, T& value, const Path& path) {
    if constexpr (kFlag || std::floating_point<T>) {
      if (!fits(json)) wrong(path, kFlag ? "true or false" : "a number", json);
      value = json.get<T>();
    } else {
      value = static_cast<T>(parse_count(json, path));
    }
  }
  static void read(const Json& json, T& value, const Field& /*field*/) { value = json.get<T>(); }
  static Json write(T value, const Field& field, Take /*take*/) {
    if constexpr (std::floating_point<T>) return write_number(value, field);
    return value;
  }
  static bool given(T value) { return !kFlag || value != T{}; }
  static bool fits(const Json& json) { return kFlag ? json.is_boolean() : json.is_number(); }
};

template <class T>
  requires std::is_enum_v<T>
struct Codec<T> : PlainCodec<T> {
  static void parse(Json& json, T& value, const Path& path) {
    if constexpr (std::same_as<T, Language>) {
      value = parse_language(json, path);
    } else {
      value = static_cast<T>(parse_name(json, kNames<T>, path));
    }
  }
  static void read(const Json& json, T& value, const Field& /*field*/) {
    value = from_name<T>(json.get_ref<const std::string&>()).value_or(T{});
  }
  static Json write(T value, const Field& /*field*/, Take /*take*/) { return name_of(value); }
  static bool given(T /*value*/) { return true; }
  static bool fits(const Json& json) { return json.is_string(); }
};

template <class T>
struct Codec<std::optional<T>> {
  using Optional = std::optional<T>;

  static void parse(Json& json, Optional& value, const Path& path) {
    Codec<T>::parse(json, value.emplace(), path);
  }
  static void read(const Json& json, Optional& value, const Field& field) {
    Codec<T>::read(json, value.emplace(), field);
  }
  static Json write(Optional& value, const Field& field, Take take) {
    return value ? Codec<T>::write(*value, field, take) : Json();
  }
  static Json log(Optional& value, const Field& field) {
    return value ? Codec<T>::log(*value, field) : Json();
  }
  static bool given(const Optional& value) { return value.has_value(); }
  static bool fits(const Json& json) { return Codec<T>::fits(json); }
};

template <class T>
struct Codec<std::vector<T>> {
  using List = std::vector<T>;
  static constexpr bool kNamed = requires(T item) { item.name.size(); };

  static void parse(Json& json, List& list, const Path& path) {
    Fields of_items;  // NOLINT(misc-const-correctness): it is set for some types.
    if constexpr (kNamed) of_items = fields_of<T>();
    check_list(json, of_items, path);
    for (Json& item : json.get_ref<Json::array_t&>()) {
      const Path place{&path, path.field, std::nullopt, list.size()};
      Codec<T>::parse(item, list.emplace_back(), place);
    }
  }
  static void read(const Json& json, List& list, const Field& field) {
    for (const Json& item : json.get_ref<const Json::array_t&>()) {
      if constexpr (std::is_enum_v<T>) {
        // Another value in its place would be a lie.
        if (!from_name<T>(item.get_ref<const std::string&>())) continue;
      }
      Codec<T>::read(item, list.emplace_back(), field);
    }
  }
  static Json write(List& list, const Field& field, Take take) {
    Json::array_t items;
    items.reserve(list.size());
    for (T& item : list) items.push_back(Codec<T>::write(item, field, take));
    return items;
  }
  static Json log(List& list, const Field& field) {
    if constexpr (kNamed) {
      if (field.log == Log::kNames) {
        Json::array_t names;
        for (const T& item : list) names.emplace_back(item.name);
        return names;
      }
    }
    return field.log == Log::kValue ? write(list, field, Take::kCopy) : Json(list.size());
  }
  static bool given(const List& list) { return !list.empty(); }
  static bool fits(const Json& json) {
    return json.is_array() && std::ranges::all_of(json.get_ref<const Json::array_t&>(), Codec<T>::fits);
  }
};

/// Its keys are any text, or the names of an enum.
template <class Key>
struct Codec<std::map<Key, std::string>> {
  using Map = std::map<Key, std::string>;

  static void parse(Json& json, Map& map, const Path& path) {
    if constexpr (std::is_enum_v<Key>) check_keys(json, kNames<Key>, path);
    if (!json.is_object()) wrong(path, "an object of strings", json);
    for (auto& [name, item] : json.get_ref<Json::object_t&>()) {
      if (std::is_enum_v<Key> && item.is_null()) continue;
      map[*key_named(name)] = parse_text(item, {&path, path.field, name});
    }
  }
  static void read(const Json& json, Map& map, const Field& field) {
    for (const auto& [name, item] : json.get_ref<const Json::object_t&>()) {
      if (const auto key = key_named(name)) map[*key] = read_text(item, field);
    }
  }
  static Json write(Map& map, const Field& field, Take take) {
    Json json = Json::object();
    for (auto& [key, item] : map) json[name(key)] = write_text(item, field, take);
    return json;
  }
  static Json log(Map& map, const Field& field) {
    if (field.log != Log::kNames)
      return field.log == Log::kValue ? write(map, field, Take::kCopy) : Json(map.size());
    Json::array_t names;
    for (const auto& entry : map) names.emplace_back(name(entry.first));
    return names;
  }
  static bool given(const Map& map) { return !map.empty(); }
  static bool fits(const Json& json) {
    return json.is_object() && std::all_of(json.begin(), json.end(), Codec<std::string>::fits);
  }

 private:
  static std::optional<Key> key_named(const std::string& text) {
    if constexpr (std::is_enum_v<Key>) {
      return from_name<Key>(text);
    } else {
      return text;
    }
  }
  static std::string_view name(const Key& key) {
    if constexpr (std::is_enum_v<Key>) {
      return name_of(key);
    } else {
      return key;
    }
  }
};

/// A `Codec` with its type erased.
struct Type {
  void (*parse)(Json& json, void* value, const Path& path);
  void (*read)(const Json& json, void* value, const Field& field);
  Json (*write)(void* value, const Field& field, Take take);
  Json (*log)(void* value, const Field& field);
  /// Whether it is set: not null, false or empty.
  bool (*given)(void* value);
  /// Whether unchecked JSON has this type's shape, which bounds its depth.
  bool (*fits)(const Json& json);
  void (*copy)(void* from, void* to);
  /// It is an optional, a list or a map.
  bool container;
};

template <class T>
inline constexpr Type kType{
    [](Json& json, void* value, const Path& path) { Codec<T>::parse(json, *static_cast<T*>(value), path); },
    [](const Json& json, void* value, const Field& field) {
      Codec<T>::read(json, *static_cast<T*>(value), field);
    },
    [](void* value, const Field& field, Take take) {
      return Codec<T>::write(*static_cast<T*>(value), field, take);
    },
    [](void* value, const Field& field) { return Codec<T>::log(*static_cast<T*>(value), field); },
    [](void* value) { return Codec<T>::given(*static_cast<T*>(value)); }, Codec<T>::fits,
    [](void* from, void* to) { *static_cast<T*>(to) = *static_cast<T*>(from); },
    requires {typename T::value_type;
}  // namespace pinfold::protocol
&&!std::same_as<T, std::string>
}
;

}  // namespace pinfold::protocol
