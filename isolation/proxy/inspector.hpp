// Checks that a client asks a server only for the name that was allowed, as one address can serve many: in a
// TLS hello, and in each plain HTTP request. Pure.
//
// It holds nothing back. It sees each piece before the server does, and refuses the one that would complete a
// hello or a request's head, which no server acts on before it is whole. So no protocol waits for it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/hosts.hpp"

namespace pinfold::proxy {

class Inspector {
 public:
  /// `allows` is given each host that is named. Only a request's own target has a port.
  explicit Inspector(std::function<bool(const base::Authority&)> allows);
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;
  ~Inspector();

  /// Throws `Cause::kDenied` if the server must not get these bytes.
  void see(std::string_view bytes);
  /// How many of the next bytes it need not see. Tell it of those with `skip`.
  [[nodiscard]] std::uint64_t free_bytes() const {
    return state_ == State::kOpaque ? UINT64_MAX : body_bytes_;
  }
  void skip(std::uint64_t bytes) { body_bytes_ -= std::min(bytes, body_bytes_); }
  [[nodiscard]] bool has_seen_http() const { return has_seen_http_; }

 private:
  enum class State : std::uint8_t { kBetweenMessages, kHello, kRequest, kOpaque };
  class RequestParser;

  /// Each returns false once it needs more than `unread_` has.
  bool recognise();
  bool read_hello();
  bool read_request();
  void check(const std::string& what, std::string_view authority, bool has_port) const;

  std::function<bool(const base::Authority&)> allows_;
  State state_ = State::kBetweenMessages;
  std::string unread_;
  std::unique_ptr<RequestParser> request_;
  std::uint64_t body_bytes_ = 0;
  bool has_seen_http_ = false;
  /// True at the start, and after a request for an upgrade or a tunnel.
  bool may_change_protocol_ = true;
};

}  // namespace pinfold::proxy
