#include "isolation/init/listener.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "isolation/init/task.hpp"

namespace pinfold::init {

void offer_listener(int channel, std::uint16_t port) try {
  const base::Fd listener(base::check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  base::check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              "bind the proxy's port");
  base::check(::listen(listener.get(), 1024), "listen");
  tell(channel, Listening{}, {listener.get()});
} catch (const base::Failure& failure) {
  tell(channel, base::Fault{failure.cause(), failure.what(), failure.os_error()});
}

}  // namespace pinfold::init
