// pinfold-launcher: the privileged part of Pinfold.
//
// It does five things for the supervisor, which it does not trust: it says who is at the other end of a
// connection, it makes a sandbox or its guard for that caller, it gives one that was made ahead its folders
// and limits, it covers paths in one that runs, and it destroys one. It never sees a command, a byte of
// output or any JSON. What a caller may have comes from the monitor, and who the caller is comes from the
// kernel.
//
// It has one thread, so it can fork freely, and it never waits for a caller's file system or for a child:
// whatever can block is done in a child, which goes on to become the sandbox's init or reports its failure
// in init's place; or in a mounter, once the sandbox runs. A bad request ends that request, not the launcher.
// When the monitor or the supervisor goes, it destroys every sandbox and exits.
//
// Read launcher.cpp and late_requests.cpp for the requests, then child.cpp for the way from clone to exec.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <exception>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/process.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/launcher.hpp"

namespace pinfold::launcher {
namespace {

constexpr int kMonitor = STDIN_FILENO;
/// Cgroup v1 has no event for a group becoming empty. This is waited only while one is being destroyed.
constexpr int kRetryMs = 10;
constexpr int kShutdownRetries = 150;

void serve() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  base::set_all_signals_blocked(true);
  const base::Fd child_signals = base::watch_signals({SIGCHLD});

  base::Packet packet = base::receive_packet(kMonitor);
  base::codec::require(packet.fds.size() == 1 + kProgramNames.size());
  const base::Fd supervisor = std::move(packet.fds[0]);
  packet.fds.erase(packet.fds.begin());
  // A supervisor that stops reading is given up on, so that it cannot keep sandboxes alive.
  const timeval send_timeout{.tv_sec = 30};
  base::check(::setsockopt(supervisor.get(), SOL_SOCKET, SO_SNDTIMEO, &send_timeout, sizeof send_timeout),
              "setsockopt");
  Launcher launcher(base::decode<Setup>(packet.bytes), supervisor.get(), std::move(packet.fds));
  base::send_packet(kMonitor, base::encode(launcher.report()));

  std::array<pollfd, 3> watched{
      {{child_signals.get(), POLLIN, 0}, {supervisor.get(), POLLIN, 0}, {kMonitor, POLLIN, 0}}};
  while (launcher.connected()) {
    ::poll(watched.data(), watched.size(), launcher.destroying() ? kRetryMs : -1);
    // New grants first: the supervisor hears of a reload after we do, so its requests may need them.
    if (watched[2].revents != 0) {
      Grants grants;
      if (!receive_grants(kMonitor, grants)) break;
      launcher.use(std::move(grants));
    } else if (watched[1].revents != 0) {
      launcher.answer_one();
    }
    if (watched[0].revents != 0) base::drain_signals(child_signals.get());
    launcher.tidy();
  }

  const auto tidy_while = [&](const auto& unfinished) {
    for (int retry = 0; unfinished() && retry < kShutdownRetries; ++retry) {
      ::poll(watched.data(), 1, kRetryMs);
      base::drain_signals(child_signals.get());
      launcher.tidy();
    }
  };
  launcher.retire_mounters();
  // The supervisor is going too, and then each init ends its command in good order. Kill only what is left.
  tidy_while([&] { return !launcher.own_children().empty(); });
  launcher.release_all();
  tidy_while([&] { return launcher.destroying(); });
  launcher.finish();
}

}  // namespace
}  // namespace pinfold::launcher

int main() {
  try {
    pinfold::launcher::serve();
    return 0;
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    return 1;
  }
}
