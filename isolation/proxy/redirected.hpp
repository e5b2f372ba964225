// The proxy's sockets in one sandbox's network. isolation/redirect.hpp says how
// packets come to them.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>

#include "base/fd.hpp"
#include "base/hosts.hpp"
#include "isolation/redirect.hpp"

namespace pinfold::proxy {

/// Whether the sandbox knows itself by it.
bool is_own_address(const std::string& address);

/// A datagram for port 53.
struct Question {
  std::string bytes;
  sockaddr_in asker{};
  in_addr server{};
};

/// These two take one packet from their socket. They return nothing if none is waiting.
std::optional<Question> receive_question(int datagrams);
/// The address and the port that a connection was refused at.
std::optional<base::Authority> receive_refusal(int refusals);

void send_answer(int refusals, const Question& question, const std::string& answer);

/// `target` is an address of the socket's family, with a port.
void knock(int socket, redirect::Knock what, const base::Authority& target);

/// Where an accepted connection was meant to go. Nothing if that is the proxy itself.
std::optional<base::Authority> meant_target(int connection);

}  // namespace pinfold::proxy
