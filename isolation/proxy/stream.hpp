// A non-blocking TCP connection, with or without TLS.
#pragma once

#include <poll.h>

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/fd.hpp"
#include "isolation/proxy/addresses.hpp"

struct ssl_st;

namespace pinfold::proxy {

using Clock = std::chrono::steady_clock;

/// Bounds a wait: by time, and by a descriptor that becomes readable when the connection must end.
struct Timeout {
  int ended;
  Clock::time_point limit;

  /// Throws `base::Failure` unless one of `watched` is ready first.
  void await(std::initializer_list<pollfd> watched) const;
};

/// The system's resolver and interfaces.
extern const Resolver kThisHost;

class Stream {
 public:
  explicit Stream(base::Fd socket);
  static Stream connect(const std::string& address, std::uint16_t port, const Timeout& timeout);
  /// Verifies the server as `host`, by `certificates`, or if that is empty the system's.
  void start_tls(const std::string& host, const std::string& certificates, const Timeout& timeout);

  /// Nothing if it would block, and then `events` gains what to wait for. A read gives 0 at the end. Both
  /// throw.
  std::optional<std::size_t> read(std::span<char> into, short& events);
  std::optional<std::size_t> write(std::string_view bytes, short& events);
  void end_writing();
  /// Has its closing tell the peer that what it got may be cut short.
  void reset_on_close();
  /// Resets the connection now, and drops what has not been read. Any thread may call it.
  void abort() const;

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] bool plain() const { return !tls_; }

 private:
  std::optional<std::size_t> tls_outcome(int result, short& events);

  base::Fd socket_;
  std::shared_ptr<ssl_st> tls_;
};

/// The same for the result of a system call.
std::optional<std::size_t> outcome_of(ssize_t result, short wanted, short& events);

}  // namespace pinfold::proxy
