// RFC 4648 base64 and hex. OpenSSL's is not used because the client must start without loading libcrypto.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pinfold::base {

std::string to_base64(std::string_view bytes);
/// Empty unless `text` is padded standard base64 with no white space.
std::optional<std::string> from_base64(std::string_view text);

/// The digits are in lower case.
std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view text);

}  // namespace pinfold::base
