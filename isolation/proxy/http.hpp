// The heads of HTTP/1 messages. Pure. A connection goes to one server, which the sandbox could as well have
// reached by CONNECT, so bodies pass as they are.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/hosts.hpp"
#include "isolation/proxy/messages.hpp"

namespace pinfold::proxy {

inline constexpr std::size_t kMaxHeadBytes = 32 << 10;

struct Request {
  /// It includes the port.
  base::Authority target;
  /// One of those that were given.
  const Route* route = nullptr;
  /// This is what the server is sent. It is empty for CONNECT.
  std::string head;
  /// What the client's own Host field had, with no port.
  std::optional<base::Authority> named_host{};
  /// An upstream proxy can take it as it is, with no tunnel.
  bool may_be_forwarded = false;
};

/// The size includes the blank line, and is 0 if the head is not whole yet.
std::size_t head_size(std::string_view bytes);

/// Throws `base::Failure`.
Request read_request(std::string_view head, const std::vector<Route>& routes);

/// Takes the heads that are whole off `bytes`, and appends them to `out`; the last says that the connection
/// will close, so that the client sends no request for another server on it. True once the body has begun.
bool pass_response_heads(std::string& bytes, std::string& out);

// These three are for an upstream proxy. `authorization` may be empty.
std::string for_upstream(std::string head, const base::Authority& target, const std::string& authorization);
std::string tunnel_request(const base::Authority& target, const std::string& authorization);
/// 0 if `bytes` do not start with a response's head.
int status_in(std::string_view bytes);

std::string error_response(int status, const std::string& message);

}  // namespace pinfold::proxy
