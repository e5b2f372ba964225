// The body of a chat endpoint's HTTP reply. `key` is kept out of every message.
#pragma once

#include <string>

namespace pinfold::cli {

/// Returns what the model said. Throws `std::runtime_error` if that is missing or cut off.
std::string text_in_reply(long status, const std::string& body, const std::string& key);
std::string refusal_in_reply(long status, const std::string& body, const std::string& key);

}  // namespace pinfold::cli
