// pinfold-init: the first process of every sandbox.
//
// A back end's only job is to get this program running, with a channel to the supervisor as its stdin, its
// working folder in the workspace and the base environment as its own. All that follows is the same on every
// back end: start the command, reap whatever it leaves, end its whole tree, and say how it went.
//
// Init has no more privilege than a command can have. What keeps the command from forging its own result is
// that init is not dumpable, so its memory and descriptors are out of reach, and that it takes no signal that
// it could refuse. When the channel closes the daemon is gone, and init ends everything.

#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <exception>
#include <span>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "isolation/init/container.hpp"
#include "isolation/init/landlock.hpp"
#include "isolation/init/lasting.hpp"
#include "isolation/init/listener.hpp"
#include "isolation/init/set_id.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {
namespace {

constexpr int kChannel = STDIN_FILENO;

/// user=UID: init is the sandbox's root, and that is the user to run as. connect=PATH: init is in a
/// container. no_sockets, no_set_id: keep commands from the host's sockets, and from making set-id files
/// there.
void serve(std::span<char*> arguments) {
  Context context;  // First: its OOM setting is out of reach once init is not dumpable.
  base::check(::prctl(PR_SET_DUMPABLE, 0), "make init non-dumpable");
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();
  ContainerCounters counters;
  for (const std::string argument : arguments) {
    if (argument.starts_with("user=")) context.own_user = argument.substr(5);
    if (argument.starts_with("connect=")) counters = join_from_container(argument.substr(8), kChannel);
  }
  ::umask(0);
  const auto given = [&](std::string_view word) { return std::ranges::count(arguments, word) > 0; };
  if (given("no_sockets")) shut_out_host_sockets();
  if (given("no_set_id")) guard_set_id_bits();
  std::vector<int> fds;
  fds.reserve(counters.files.size());
  for (const base::Fd& file : counters.files) fds.push_back(file.get());
  base::send_packet(kChannel, base::encode(Event(Ready{has_landlock(), counters.kinds})), fds);
  counters = {};

  base::Packet packet;
  Request request;
  for (;; offer_listener(kChannel, std::get<Listen>(request).port)) {
    packet = base::receive_packet(kChannel);
    if (packet.transfer != base::Transfer::kDone) return;
    request = base::decode<Request>(packet.bytes);
    if (!std::holds_alternative<Listen>(request)) break;
  }
  if (const auto* last = std::get_if<Last>(&request)) return serve_lasting(kChannel, *last, context);
  run_task(kChannel, request, std::move(packet.fds), context);
  // Exiting tears the namespaces down. Wait for the hang-up, so that it does not compete with the reply.
  while (base::receive_packet(kChannel).transfer == base::Transfer::kDone) {
  }
}

}  // namespace
}  // namespace pinfold::init

int main(int argc, char** argv) {
  try {
    pinfold::init::serve(std::span(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    return 1;
  }
}
