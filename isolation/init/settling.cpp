#include "isolation/init/settling.hpp"

#include "isolation/init/disk_brakes.hpp"
#include "isolation/init/sockets.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {
namespace {

/// A system folder on the way to the workspace's host path may be closed to the sandbox.
void enter(int channel, const std::string& folder) {
  if (::chdir(folder.c_str()) == 0 || ::chdir("/workspace") == 0) return;
  const base::Failure failure = base::Failure(errno, "enter the workspace").blaming_caller();
  send_event(channel, base::Fault{failure.cause(), failure.what()});
  throw base::Failure(failure);
}

}  // namespace

bool settle(int channel, const Request& request, const std::vector<base::Fd>& fds) {
  // If the channel for the answer did not come along, the supervisor finds it closed.
  if (std::holds_alternative<Listen>(request)) {
    if (!fds.empty()) offer_proxys_sockets(fds[0].get());
  } else if (const auto* connect = std::get_if<Connect>(&request)) {
    if (!fds.empty()) offer_connection(fds[0].get(), connect->port);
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
