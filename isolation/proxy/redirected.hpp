// The proxy's sockets in one sandbox's network, for one family of addresses. isolation/redirect.hpp says how
// packets come to them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "base/fd.hpp"
#include "base/hosts.hpp"
#include "isolation/redirect.hpp"

namespace pinfold::proxy {

struct Datagram {
  std::string bytes;
  sockaddr_storage sender{};
  /// The address that it was sent to, as the kernel gives it and takes it back.
  std::string arrival;
  /// With the port that was meant. Unset if it was not diverted.
  std::optional<base::Authority> target;
};

/// Takes one from the socket for datagrams or for refusals. Nothing if none is waiting.
std::optional<Datagram> receive_datagram(int socket);
void reply_to(const Datagram& question, int socket, std::string answer);

/// `target` is an address of the socket's family, with a port.
void knock(int socket, redirect::Knock what, const base::Authority& target);

/// Where an accepted connection was meant to go. Nothing if that is the proxy itself.
std::optional<base::Authority> meant_target(int connection);

}  // namespace pinfold::proxy
