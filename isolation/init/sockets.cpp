#include "isolation/init/sockets.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/hosts.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {

void offer_proxys_sockets(int channel) try {
  const base::Fd listener(base::check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(base::kProxyPort), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  base::check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              "bind the proxy's port");
  base::check(::listen(listener.get(), 1024), "listen");
  send_event(channel, Listening{}, {listener.get()});
} catch (const std::exception&) {
  send_event(channel, base::current_fault());
}

void offer_connection(int, std::uint16_t) {}

}  // namespace pinfold::init
