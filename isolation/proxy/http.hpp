// The heads of HTTP/1 messages. Pure. Bodies are never parsed: a connection goes to one server, which the
// sandbox could as well have reached by CONNECT.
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
};

/// The size includes the blank line, and is 0 if the head is not whole yet.
std::size_t head_size(std::string_view bytes);

/// Throws `base::Failure`.
Request read_request(std::string_view head, const std::vector<Route>& routes);

/// Takes the heads that are whole off `bytes`, and appends them to `out`; the last says that the connection
/// will close, so that the client sends no request for another server on it. True once the body has begun.
bool pass_response_heads(std::string& bytes, std::string& out);

std::string error_response(int status, const std::string& message);

}  // namespace pinfold::proxy
