#include "isolation/init/settling.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "isolation/init/disk_brakes.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {
namespace {

/// Sends the supervisor a listener on the loopback and keeps no copy, or says why it cannot.
void offer_listener(int channel, std::uint16_t port) try {
  const base::Fd listener(base::check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  base::check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              "bind the proxy's port");
  base::check(::listen(listener.get(), 1024), "listen");
  send_event(channel, Listening{}, {listener.get()});
} catch (const std::exception&) {
  send_event(channel, base::current_fault());
}

/// A system folder on the way to the workspace's host path may be closed to the sandbox.
void enter(int channel, const std::string& folder) {
  if (::chdir(folder.c_str()) == 0 || ::chdir("/workspace") == 0) return;
  const base::Failure failure = base::Failure(errno, "enter the workspace").blaming_caller();
  send_event(channel, base::Fault{failure.cause(), failure.what()});
  throw base::Failure(failure);
}

}  // namespace

bool settle(int channel, const Request& request) {
  if (const auto* listen = std::get_if<Listen>(&request)) {
    offer_listener(channel, listen->port);
  } else if (const auto* cap = std::get_if<CapAllocations>(&request)) {
    cap_allocations(cap->bytes);
  } else if (const auto* start = std::get_if<Enter>(&request)) {
    enter(channel, start->folder);
  } else {
    return false;
  }
  return true;
}

}  // namespace pinfold::init
