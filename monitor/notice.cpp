#include "monitor/notice.hpp"

#include <sys/socket.h>

#include <cstddef>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/locations.hpp"

namespace pinfold::monitor {

void tell_service_manager(std::string_view state) {
  const auto path = base::environment_value("NOTIFY_SOCKET");
  if (!path) return;
  sockaddr_un address = base::socket_address(*path);
  if (path->starts_with('@')) address.sun_path[0] = '\0';
  const base::Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::sendto(socket.get(), state.data(), state.size(), 0, reinterpret_cast<const sockaddr*>(&address),
               static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path->size())) < 0)
    base::log_error(base::Failure(errno, "tell the service manager at", *path).what());
}

}  // namespace pinfold::monitor
