#include "supervisor/serve.hpp"

#include <malloc.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/confinement.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/sha256.hpp"
#include "monitor/supervisor_messages.hpp"
#include "supervisor/confine.hpp"
#include "supervisor/rpc/server.hpp"

namespace pinfold::supervisor {
namespace {

void prepare_process() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::set_all_signals_blocked(
      true);  // Only the monitor says when to stop, and a broken pipe is just an error.
  base::raise_descriptor_limit();
  // A fixed threshold, so that the memory of one large message goes back to the kernel.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
  base::Sha256::load();
}

/// Null if the monitor has gone, or has nothing to say after all.
policy::Shared policy_in(const base::Packet& packet) {
  if (packet.transfer != base::Transfer::kDone) return nullptr;
  base::codec::require(packet.fds.size() == 1);
  return std::make_shared<const policy::Policy>(
      base::decode<policy::Policy>(base::read_all(packet.fds[0].get(), "the policy")));
}

void hear_monitor(loop::Watch& monitor, Server& server) {
  monitor.when(loop::Event::kReadable, [&] {
    const base::Packet packet = base::receive_packet(monitor.fd());
    if (packet.transfer == base::Transfer::kClosed) return server.shut_down();
    if (policy::Shared policy = policy_in(packet)) server.use(std::move(policy));
    hear_monitor(monitor, server);
  });
}

}  // namespace

void serve() {
  prepare_process();
  base::Fd monitor(STDIN_FILENO);
  base::Packet packet = base::receive_packet(monitor.get());
  policy::Shared policy = policy_in(base::receive_packet(monitor.get()));
  if (!policy) ::_exit(0);  // The monitor gave up, and has said why.
  const auto setup = base::decode<Setup>(packet.bytes);
  std::vector<base::Fd>& fds = packet.fds;
  base::codec::require(fds.size() == (setup.state_gap.empty() ? 8 : 5));
  fds.resize(8);
  const std::string confinement_gap = confine(setup.account, fds[3].get());

  Log log(std::move(fds[5]), std::move(fds[6]), setup.daemon, setup.state_gap);
  Server server(setup, confinement_gap, log, std::move(fds[1]), std::move(fds[2]), std::move(fds[4]),
                std::move(fds[3]));
  server.use(std::move(policy));
  if (setup.is_private) {
    server.serve_only(std::move(fds[0]));
  } else {
    server.listen(std::move(fds[0]));
  }
  loop::Watch control(std::move(monitor));
  hear_monitor(control, server);
  loop::run();
  log.finish();

  ::_exit(0);  // Calls that outlasted the shutdown are still suspended; closing their channels ends them.
}

}  // namespace pinfold::supervisor
