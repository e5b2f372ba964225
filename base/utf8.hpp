#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::base {

/// Appends `bytes` with each maximal invalid part as U+FFFD. Returns whether anything was replaced.
bool append_valid_utf8(std::string& out, std::string_view bytes);

/// How many bytes at the end are the start of a character that is not finished: 0 to 3.
std::size_t unfinished_suffix(std::string_view bytes);
/// How many bytes at the start could be the end of a character that began earlier: 0 to 3.
std::size_t orphaned_prefix(std::string_view bytes);

// These three take valid UTF-8, and count code points.
std::size_t count_chars(std::string_view text);
std::string_view first_chars(std::string_view text, std::size_t count);
std::string_view last_chars(std::string_view text, std::size_t count);

/// Safe for a terminal: invalid bytes, controls and characters that reorder or hide text become escapes.
std::string printable(std::string_view bytes);

/// As a shell would need them, so that the bounds of each word can be seen.
std::string shell_words(const std::vector<std::string>& words);

}  // namespace pinfold::base
