#include "base/json_text.hpp"

#include <algorithm>

namespace pinfold::base {

std::string_view member_text(std::string_view object, std::string_view key) {
  std::string_view last_string;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < object.size(); ++at) {
    const char letter = object[at];
    if (letter == '"') {
      const std::size_t first = ++at;
      while (at < object.size() && object[at] != '"') at += object[at] == '\\' ? 2U : 1U;
      last_string = object.substr(first, at - first);
    } else if (depth == 1 && letter == ':' && last_string == key) {
      start = object.find_first_not_of(" \t\r\n", at + 1);
    } else if (depth == 1 && start != 0 && (letter == ',' || letter == '}')) {
      return object.substr(start, object.find_last_not_of(" \t\r\n", at - 1) + 1 - start);
    }
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
  }
  return {};
}

std::string on_one_line(std::string_view json) {
  if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
  // The parser takes a NUL for the end. A line break can stand only between tokens.
  std::string line(json.substr(0, json.find('\0')));
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return line;
}

}  // namespace pinfold::base
