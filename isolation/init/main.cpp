// pinfold-init: the first process of every sandbox.
//
// A back end's only job is to get this program running, with a channel to the supervisor as its stdin, its
// working folder in the workspace and the base environment as its own. All that follows is the same on every
// back end: start the command, reap whatever it leaves, end its whole tree, and say how it went.
//
// Init has no more privilege than the command. What keeps the command from forging its own result is that
// init is not dumpable, so its memory and descriptors are out of reach, and that it takes no signal that it
// could refuse. When the channel closes the daemon is gone, and init ends everything.

#include <sys/prctl.h>

#include <exception>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/process.hpp"
#include "isolation/init/command.hpp"
#include "isolation/init/spawn.hpp"

namespace pinfold::init {
namespace {

constexpr int kChannel = STDIN_FILENO;

void serve() {
  const OomBias oom_bias;  // First: the file is out of reach once init is not dumpable.
  base::check(::prctl(PR_SET_DUMPABLE, 0), "make init non-dumpable");
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();
  tell(kChannel, Ready{});

  base::Packet packet = base::receive_packet(kChannel);
  if (packet.transfer != base::Transfer::kDone) return;
  const auto request = base::decode<Request>(packet.bytes);
  if (const auto* spawn = std::get_if<Spawn>(&request)) {
    run_command(kChannel, *spawn, std::move(packet.fds), oom_bias);
  }
  // Exiting tears the namespaces down. Wait for the hang-up, so that it does not compete with the reply.
  while (base::receive_packet(kChannel).transfer == base::Transfer::kDone) {
  }
}

}  // namespace
}  // namespace pinfold::init

int main() {
  try {
    pinfold::init::serve();
    return 0;
  } catch (const std::exception& error) {
    pinfold::base::complain(error.what());
    return 1;
  }
}
