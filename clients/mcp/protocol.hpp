// The Model Context Protocol, in both generations: with an `initialize` handshake, and from 2026-07-28 with
// the version in each request. It maps a request to its reply, and does no input or output.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// This revision has no handshake, and nothing that a reply lists may depend on the connection.
inline constexpr std::string_view kStateless = "2026-07-28";

/// A message that cannot be used has no method, and its fault as the parameters.
struct Request {
  /// It is null for a notification, and for a fault whose id could not be read.
  Json id;
  std::string method;
  Json params;
  /// The version of the protocol that this request speaks.
  std::string version;

  [[nodiscard]] bool needs_reply() const { return !id.is_null() || method.empty(); }
  /// The reply to a greeting describes the server.
  [[nodiscard]] bool is_greeting() const { return method == "initialize" || method == "server/discover"; }
};

/// A blank line or a reply has no requests.
struct HostLine {
  std::vector<Request> requests;
  /// The replies go back together, in an array.
  bool batch = false;
};

std::string to_line(const Json& message);
/// Returns the notification that a request has taken this long, if it asked for those.
std::optional<Json> progress_of(const Request& request, std::int64_t seconds);

class Protocol {
 public:
  HostLine read(std::string_view line);

  /// Returns the reply. `serve` gives the result of any method but `ping`; for a greeting, only the members
  /// that are not the protocol's own.
  static Json answer(const Request& request, const std::function<Json(const Request&)>& serve);

 private:
  std::optional<Request> read_message(Json message, bool in_batch);
  HostLine read_batch(Json messages);

  /// The handshake sets this.
  std::string version_ = "2024-11-05";
};

}  // namespace pinfold::mcp
