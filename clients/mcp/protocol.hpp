// The Model Context Protocol, in both generations: with an `initialize` handshake, and from 2026-07-28 with
// the version in each request. It maps a request to its reply, and does no input or output.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace pinfold::mcp {

using Json = nlohmann::json;

inline constexpr int kParseError = -32700;
inline constexpr int kInvalidRequest = -32600;
inline constexpr int kNoSuchMethod = -32601;
inline constexpr int kInvalidParams = -32602;
inline constexpr int kInternalError = -32603;

/// This is thrown to answer a request with a JSON-RPC error.
struct Fault : std::runtime_error {
  Fault(int number, const std::string& message) : std::runtime_error(message), code(number) {}
  int code;
};

struct Request {
  /// It is null for a notification.
  Json id;
  std::string method;
  Json params;
  /// The version of the protocol that this request speaks.
  std::string version;
};

class Protocol {
 public:
  /// Returns nothing for a blank line or a reply. A line that cannot be used gives a request with no method,
  /// and its fault as the parameters.
  std::optional<Request> read(std::string_view line);

  /// Returns the reply's line. `serve` gives the result of any method that is not the protocol's own.
  static std::string answer(const Request& request, const std::function<Json(const Request&)>& serve);

 private:
  /// The handshake sets this.
  std::string version_ = "2024-11-05";
};

}  // namespace pinfold::mcp
