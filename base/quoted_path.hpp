// Names of files as text. One that is not plain text is quoted as git quotes it, and any other stays as it
// is.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pinfold::base {

std::string quote_path(std::string_view path);
/// Nothing if it is quoted and has a bad escape.
std::optional<std::string> unquote_path(std::string_view path);

/// With no ".", "..", double slash or last slash. Nothing is looked up.
std::string normal_path(const std::string& path);

}  // namespace pinfold::base
