#include "base/quoted_path.hpp"

#include <filesystem>

#include "base/utf8.hpp"

namespace pinfold::base {
namespace {

/// Each of the first is written as a backslash and the same one of the second.
constexpr std::string_view kEscapedBytes = "\a\b\t\n\v\f\r\"\\";
constexpr std::string_view kEscapeLetters = "abtnvfr\"\\";
constexpr std::size_t kOctalDigits = 3;

/// Takes what follows a backslash off `rest`.
std::optional<char> take_escape(std::string_view& rest) {
  if (const auto at = rest.empty() ? std::string_view::npos : kEscapeLetters.find(rest.front());
      at != std::string_view::npos) {
    rest.remove_prefix(1);
    return kEscapedBytes[at];
  }
  const std::string digits(rest.substr(0, kOctalDigits));
  if (digits.size() != kOctalDigits || digits.find_first_not_of("01234567") != std::string::npos ||
      digits[0] > '3')
    return std::nullopt;
  rest.remove_prefix(kOctalDigits);
  return static_cast<char>(std::stoi(digits, nullptr, 8));
}

}  // namespace

std::string quote_path(std::string_view path) {
  if (path.find_first_of(kEscapedBytes) == std::string_view::npos && printable(path) == path)
    return std::string(path);
  std::string quoted = "\"";
  for (const char byte : path) {
    const auto number = static_cast<unsigned char>(byte);
    if (const auto at = kEscapedBytes.find(byte); at != std::string_view::npos) {
      quoted += {'\\', kEscapeLetters[at]};
    } else if (number < ' ' || number > '~') {
      quoted += '\\';
      for (const unsigned shift : {6U, 3U, 0U}) quoted += static_cast<char>('0' + ((number >> shift) & 7U));
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

std::optional<std::string> unquote_path(std::string_view path) {
  if (path.size() < 2 || !path.starts_with('"') || !path.ends_with('"')) return std::string(path);
  std::string bytes;
  for (std::string_view rest = path.substr(1, path.size() - 2); !rest.empty();) {
    std::optional<char> byte = rest.front();
    rest.remove_prefix(1);
    if (byte == '\\') byte = take_escape(rest);
    if (!byte) return std::nullopt;
    bytes += *byte;
  }
  return bytes;
}

std::string normal_path(const std::string& path) {
  std::string text = std::filesystem::path(path).lexically_normal();
  if (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return text;
}

}  // namespace pinfold::base
