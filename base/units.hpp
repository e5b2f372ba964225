// Quantities as people type them. A value that could be read two ways is refused, never guessed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pinfold::base {

/// "512M", "512 MiB", "1.5g", or a bare number of bytes. K, KB and KiB are all 1024.
std::uint64_t parse_size(std::string_view text);
/// "90s", "2 min", "250ms", "1h30m", or a bare number of seconds.
double parse_seconds(std::string_view text);
/// A plain decimal, such as "0.5".
double parse_number(std::string_view text);
/// A plain whole number.
std::uint64_t parse_count(std::string_view text);

/// "64 MiB", "1.5 GiB", "100 bytes".
std::string format_size(std::uint64_t bytes);

}  // namespace pinfold::base
