// How pinfold-changes stores its records. Unlike base/codec.hpp, this must stay readable by later releases.
//
// A file begins with a line that names its kind and version. Frames follow, each a length, a checksum and a
// record. A record is the members that its `fields` names, in that order, with each number as a LEB128.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace pinfold::changes {

/// A stored file is damaged, or a newer release wrote it.
class Unreadable : public base::Failure {
 public:
  explicit Unreadable(bool newer = false)
      : Failure(base::Cause::kHost, newer ? "was written by a newer Pinfold" : "is damaged"), newer_(newer) {}
  [[nodiscard]] bool is_newer() const { return newer_; }

 private:
  bool newer_;
};

class Encoder {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  void put_number(std::uint64_t number);
  void put(const std::string& text);

  template <class T>
  void put(const std::vector<T>& values) {
    put_number(values.size());
    for (const T& value : values) put(value);
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else {
      put_number(static_cast<std::uint64_t>(value));
    }
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}
  void operator()(auto&... values) { (take(values), ...); }

 private:
  std::uint64_t take_number();
  void take(std::string& text);

  template <class T>
  void take(std::vector<T>& values) {
    for (auto count = take_number(); count > 0; --count) take(values.emplace_back());
  }

  template <class T>
  void take(std::optional<T>& value) {
    if (take_number() != 0) take(value.emplace());
  }

  template <class T>
  void take(T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else {
      const std::uint64_t number = take_number();
      if constexpr (std::is_enum_v<T>) {
        if (number > static_cast<std::uint64_t>(T::kLast)) throw Unreadable();
      }
      value = static_cast<T>(number);
    }
  }

  std::string_view bytes_;
};

std::string first_line(std::string_view kind);
/// Removes that line from the front of `bytes`, or throws `Unreadable`.
void take_first_line(std::string_view& bytes, std::string_view kind);

std::string frame(std::string_view record);

std::string frame_of(const auto&... values) {
  Encoder encoder;  // NOLINT(misc-const-correctness): the call changes it.
  encoder(values...);
  return frame(encoder.bytes());
}

/// Removes a frame from the front of `bytes`. Returns nothing at the end, or for a last frame whose writing
/// was cut short.
std::optional<std::string_view> take_frame(std::string_view& bytes);

/// For a file that begins with one frame.
Decoder first_record(std::string_view& bytes, std::string_view kind);

}  // namespace pinfold::changes
