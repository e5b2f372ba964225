#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace pinfold::audit {

/// An object's text without its braces. All ASCII, so that a log is safe to `cat`.
inline std::string members_of(const nlohmann::json& object) {
  std::string text = object.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  text.pop_back();
  return text.erase(0, 1);
}

}  // namespace pinfold::audit
