// The encoding of messages between Pinfold's own processes, which are always of one build.
//
// A message is a plain struct with no base class, whose members Boost.PFR finds, and a protocol is a variant
// of them. Decoding trusts nothing: lengths, tags and enumerators are checked, and no string holds a NUL, so
// each is safe to hand to a system call. An enum ends with `kLast`.
//
// GCC 12 crashes inside Boost.PFR on a member whose default is a braced list of strings. Give such a member
// its default by a function or a constructor call.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>

#include "base/error.hpp"

namespace pinfold::base {
namespace codec {

template <class T, template <class...> class Template>
inline constexpr bool kIs = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIs<Template<Arguments...>, Template> = true;

template <class Enum>
inline constexpr Enum kLastOf = Enum::kLast;

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    put(out, static_cast<std::uint32_t>(value.size()));
    out.append(value);
  } else if constexpr (kIs<T, std::vector>) {
    put(out, static_cast<std::uint32_t>(value.size()));
    for (const auto& element : value) put(out, element);
  } else if constexpr (kIs<T, std::optional>) {
    put(out, value.has_value());
    if (value) put(out, *value);
  } else if constexpr (kIs<T, std::variant>) {
    put(out, static_cast<std::uint8_t>(value.index()));
    std::visit([&](const auto& chosen) { put(out, chosen); }, value);
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value, [&out](const auto& field) { put(out, field); });
  }
}

inline void require(bool condition) {
  if (!condition) throw Failure(Cause::kInvalid, "malformed internal message");
}

inline std::string_view take_bytes(std::string_view& in, std::size_t count) {
  require(count <= in.size());
  const std::string_view bytes = in.substr(0, count);
  in.remove_prefix(count);
  return bytes;
}

template <class T>
T take(std::string_view& in);

template <class Variant, std::size_t Index = 0>
Variant take_alternative(std::string_view& in, std::size_t tag) {
  if constexpr (Index + 1 < std::variant_size_v<Variant>) {
    if (tag != Index) return take_alternative<Variant, Index + 1>(in, tag);
  }
  require(tag == Index);
  return take<std::variant_alternative_t<Index, Variant>>(in);
}

template <class T>
T take(std::string_view& in) {
  T value{};
  if constexpr (std::is_same_v<T, bool>) {
    const auto byte = take<std::uint8_t>(in);
    require(byte <= 1);
    value = byte == 1;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    take_bytes(in, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    if constexpr (std::is_enum_v<T>) require(value <= kLastOf<T>);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = take_bytes(in, take<std::uint32_t>(in));
    require(value.find('\0') == std::string::npos);
  } else if constexpr (kIs<T, std::vector>) {
    for (auto count = take<std::uint32_t>(in); count > 0; --count) {
      value.push_back(take<typename T::value_type>(in));
    }
  } else if constexpr (kIs<T, std::optional>) {
    if (take<bool>(in)) value = take<typename T::value_type>(in);
  } else if constexpr (kIs<T, std::variant>) {
    value = take_alternative<T>(in, take<std::uint8_t>(in));
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value,
                               [&in](auto& field) { field = take<std::decay_t<decltype(field)>>(in); });
  }
  return value;
}

}  // namespace codec

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  codec::put(bytes, message);
  return bytes;
}

template <class Message>
Message decode(std::string_view bytes) {
  auto message = codec::take<Message>(bytes);
  codec::require(bytes.empty());
  return message;
}

}  // namespace pinfold::base
