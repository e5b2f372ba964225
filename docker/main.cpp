// pinfold-docker: the broker, and the only holder of the Docker Engine's socket, which is as good as root.
//
// Like the launcher, it does not trust the supervisor: it takes the policy's ceilings from the monitor,
// learns the caller from the client's connection, and builds each container itself from a few typed fields.
// It hands back a channel to the container's init, and from then on takes no part until the container is to
// be removed.
//
// The monitor starts it at the first request for a container.

#include <poll.h>

#include <array>
#include <thread>

#include "base/codec.hpp"
#include "base/confinement.hpp"
#include "base/http_client.hpp"
#include "docker/broker.hpp"
#include "docker/spec.hpp"
#include "isolation/filters.hpp"
#include "isolation/grants.hpp"
#include "isolation/landlock.hpp"

namespace pinfold::docker {
namespace {

constexpr int kMonitor = STDIN_FILENO;

/// The broker keeps its uid, which the engine's socket asks for, and gives up the rest. It can start no
/// program, reach no network and open no file for writing. Where there is Landlock it can read only /proc,
/// which lists the host's sockets, and can make and remove names only in the run folder. A user's broker can
/// read what that user can, as it must look for worktrees in a workspace.
void confine(const Setup& setup) {
  base::load_http_client();
  own_ulimits();
  base::raise_descriptor_limit();  // Each container has a connection to the engine.
  // Any container's user must be able to connect to its socket. The run folder keeps out everyone else.
  ::umask(0111);
  if (const long abi = landlock::version(); abi >= 1) {
    landlock::restrict_self(
        landlock::changes(abi) | landlock::kReading | LANDLOCK_ACCESS_FS_EXECUTE,
        {{::geteuid() == 0 ? "/proc" : "/", landlock::kReading},
         {setup.shared.run_dir, LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_REMOVE_FILE}});
  }
  base::confine(filters::broker());
}

/// Ends when the leftovers are gone or when the monitor is, so that a stalled engine cannot hold up a stop.
[[noreturn]] void sweep_and_exit(const Setup& setup) {
  std::thread([&setup] {
    try_to_remove_leftovers(setup);
    ::_exit(0);
  }).detach();
  base::receive_packet(kMonitor);
  ::_exit(0);
}

[[noreturn]] void serve() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::set_all_signals_blocked(true);
  base::Packet first = base::receive_packet(kMonitor);
  if (first.transfer == base::Transfer::kClosed) ::_exit(0);  // The monitor only tried whether it can run.
  const auto setup = base::decode<Setup>(first.bytes);
  confine(setup);
  if (first.fds.empty()) sweep_and_exit(setup);

  // It is static because its threads may outlive this function.
  static Broker broker(setup, std::move(first.fds[0]));
  // A request is waiting already, so the first grants must be waited for.
  if (!launcher::receive_grants(kMonitor, broker.grants)) ::_exit(0);
  std::array<pollfd, 2> watched{{{broker.channel(), POLLIN, 0}, {kMonitor, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) > 0) {
    // The monitor comes first, because a request may need its new grants.
    if (watched[1].revents != 0) {
      if (!launcher::receive_grants(kMonitor, broker.grants)) break;
      continue;
    }
    base::Packet packet = base::receive_packet(broker.channel());
    if (packet.transfer != base::Transfer::kDone) break;
    broker.answer(std::move(packet));
  }
  broker.finish();
  ::_exit(0);
}

}  // namespace
}  // namespace pinfold::docker

int main() {
  try {
    pinfold::docker::serve();
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    ::_exit(1);
  }
}
