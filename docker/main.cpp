// pinfold-docker: the broker, and the only holder of the Docker Engine's socket, which is as good as root.
//
// Like the launcher, it does not trust the supervisor: it takes the policy's ceilings from the monitor,
// learns the caller from the client's connection, and builds each container itself from a few typed fields.
// It hands back a channel to the container's init, and from then on takes no part until the container is to
// be removed.

#include <poll.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include <array>
#include <memory>

#include "base/codec.hpp"
#include "docker/broker.hpp"
#include "isolation/grants.hpp"

namespace pinfold::docker {
namespace {

constexpr int kMonitor = STDIN_FILENO;

[[noreturn]] void serve() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::set_all_signals_blocked(true);
  const std::unique_ptr<void, int (*)(void*)> none(::cap_init(), ::cap_free);
  base::check(::cap_set_proc(static_cast<cap_t>(none.get())), "drop capabilities");
  base::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  base::Packet first = base::receive_packet(kMonitor);
  if (first.transfer == base::Transfer::kClosed) ::_exit(0);  // The monitor gave up, and has said why.
  base::codec::require(first.fds.size() == 1);
  const auto setup = base::decode<Setup>(first.bytes);

  static Broker broker(setup, std::move(first.fds[0]));  // Static: its threads may outlive this function.
  // A private daemon is in a hurry, and sweeps only if it uses the engine at all.
  if (!setup.shared.socket_path.empty()) broker.sweep_in_child();
  std::array<pollfd, 2> watched{{{broker.channel(), POLLIN, 0}, {kMonitor, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) > 0) {
    if (watched[1].revents != 0) {  // First, for the launcher's reason.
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
