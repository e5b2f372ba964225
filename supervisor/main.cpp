// pinfold-supervisor: parses, decides, captures and stores. It handles everything that callers and commands
// send, and so is given nothing: before it reads a byte of either it has no privilege, no network, and no
// file system but the artifacts' folder. One thread runs one event loop.

#include <malloc.h>
#include <sys/resource.h>

#include <exception>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/process.hpp"
#include "supervisor/confine.hpp"
#include "supervisor/output/sha256.hpp"
#include "supervisor/rpc/server.hpp"
#include "supervisor/setup.hpp"

namespace pinfold::supervisor {
namespace {

void prepare_process() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::set_all_signals_blocked(
      true);  // Only the monitor says when to stop, and a broken pipe is just an error.
  rlimit files{};
  base::check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  files.rlim_cur = files.rlim_max;
  base::check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
  // A fixed threshold, so that the memory of one large message goes back to the kernel.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
  Sha256::load();
}

[[noreturn]] void serve() {
  prepare_process();
  base::Fd monitor(STDIN_FILENO);
  base::Packet packet = base::receive_packet(monitor.get());
  if (packet.transfer == base::Transfer::kClosed) ::_exit(0);  // The monitor gave up, and has said why.
  base::codec::require(packet.fds.size() == 4);
  const auto setup = base::decode<Setup>(packet.bytes);
  const std::string confinement_gap = confine(setup.account, packet.fds[3].get());

  Server server(setup, confinement_gap, std::move(packet.fds[1]), std::move(packet.fds[2]),
                std::move(packet.fds[3]));
  if (setup.is_private) {
    server.serve_only(std::move(packet.fds[0]));
  } else {
    server.listen(std::move(packet.fds[0]));
  }
  loop::Watch control(std::move(monitor));
  control.when(loop::Event::kReadable, [&] { server.shut_down(); });
  loop::run();
  ::_exit(0);  // Calls that outlasted the shutdown are still suspended; closing their channels ends them.
}

}  // namespace
}  // namespace pinfold::supervisor

int main() {
  try {
    pinfold::supervisor::serve();
  } catch (const std::exception& error) {
    pinfold::base::complain(error.what());
    ::_exit(1);
  }
}
