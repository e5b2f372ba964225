#include "base/utf8.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <cstdio>

namespace pinfold::base {
namespace {

bool continues(char byte) { return (static_cast<std::uint8_t>(byte) & 0xC0) == 0x80; }

/// The character at the start of some bytes. `size` bytes fit the pattern, of the `wanted` that it needs.
struct Sequence {
  std::size_t size = 1;
  std::size_t wanted = 0;  // 0 if no character starts with this byte.
  char32_t value = 0;

  [[nodiscard]] bool valid() const { return size == wanted; }
};

Sequence scan(std::string_view bytes) {
  const auto lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead < 0x80) return {.size = 1, .wanted = 1, .value = lead};
  if (lead < 0xC2 || lead > 0xF4) return {};
  Sequence found{.wanted = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U)};
  found.value = lead & (0x7FU >> found.wanted);
  // The second byte's range rules out over-long forms, surrogates and values past U+10FFFF.
  std::uint8_t low = 0x80;
  std::uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  for (; found.size < std::min(found.wanted, bytes.size()); ++found.size) {
    const auto next = static_cast<std::uint8_t>(bytes[found.size]);
    if (next < low || next > high) break;
    found.value = found.value << 6 | (next & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return found;
}

bool misleads(char32_t value) {
  return value < 0x20 || (value >= 0x7F && value < 0xA0) || value == 0x61C ||
         (value >= 0x200B && value <= 0x200F) || (value >= 0x2028 && value <= 0x202E) ||
         (value >= 0x2060 && value <= 0x2069) || value == 0xFEFF;
}

}  // namespace

bool append_valid_utf8(std::string& out, std::string_view bytes) {
  bool replaced = false;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const Sequence next = scan(bytes.substr(at));
    if (!next.valid()) {
      out.append(bytes.substr(copied, at - copied)).append("\uFFFD");
      copied = at + next.size;
      replaced = true;
    }
    at += next.size;
  }
  out.append(bytes.substr(copied));
  return replaced;
}

std::size_t unfinished_suffix(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(3, bytes.size()); ++size) {
    const Sequence last = scan(bytes.substr(bytes.size() - size));
    if (last.size == size && last.wanted > size) return size;
  }
  return 0;
}

std::size_t orphaned_prefix(std::string_view bytes) {
  std::size_t size = 0;
  while (size < std::min<std::size_t>(3, bytes.size()) && continues(bytes[size])) ++size;
  return size;
}

std::size_t count_chars(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::ranges::count_if(text, continues));
}

std::string_view first_chars(std::string_view text, std::size_t count) {
  std::size_t end = 0;
  for (; end < text.size(); ++end) {
    if (!continues(text[end]) && count-- == 0) break;
  }
  return text.substr(0, end);
}

std::string_view last_chars(std::string_view text, std::size_t count) {
  std::size_t start = text.size();
  while (start > 0 && count > 0) {
    if (!continues(text[--start])) --count;
  }
  return text.substr(start);
}

std::string printable(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const Sequence next = scan(bytes);
    const std::size_t size = next.valid() ? next.size : 1;
    std::array<char, 12> escape{};
    if (next.valid() && !misleads(next.value)) {
      out.append(bytes.substr(0, size));
    } else if (bytes[0] == '\n') {
      out.append("\\n");
    } else if (size == 1) {
      (void)std::snprintf(escape.data(), escape.size(), "\\x%02x", static_cast<std::uint8_t>(bytes[0]));
    } else {
      (void)std::snprintf(escape.data(), escape.size(), "\\u%04x", static_cast<unsigned>(next.value));
    }
    out.append(escape.data());
    bytes.remove_prefix(size);
  }
  return out;
}

std::string shell_words(const std::vector<std::string>& words) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  std::string text;
  for (const std::string& word : words) {
    if (!text.empty()) text += ' ';
    if (!word.empty() && std::ranges::all_of(word, plain)) {
      text += word;
      continue;
    }
    text += '\'';
    for (const char letter : word) text += letter == '\'' ? R"('\'')" : std::string(1, letter);
    text += '\'';
  }
  return text;
}

}  // namespace pinfold::base
