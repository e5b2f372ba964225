// pinfold-proxy: the only way out of a sandbox that has an allow-list, and the only holder of routes' secrets
// but for the monitor, which starts it when it is first needed.
//
// A listener is made in a sandbox's own network, and passed here. Each connection to it is for one server: it
// names that, or was led here on its way to it. If that is allowed, the proxy connects from the host's
// network and carries bytes both ways. Like the launcher it does not trust the supervisor: what a caller may
// reach comes from the monitor, and who the caller is comes from the kernel.

#include <poll.h>

#include <array>
#include <filesystem>

#include "base/codec.hpp"
#include "base/confinement.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/filters.hpp"
#include "isolation/landlock.hpp"
#include "isolation/proxy/service.hpp"

namespace pinfold::proxy {
namespace {

constexpr std::uint32_t kProxyId = base::kFirstOwnId + 1;

/// Under root, the proxy takes an id that nothing else has. It can then only connect by TCP and UDP, start
/// threads and read files. Where there is Landlock those are only the system's files, which the resolver
/// needs because it reads its settings and loads its modules as it goes.
void confine() {
  base::raise_descriptor_limit();
  if (::geteuid() == 0) base::become_user(kProxyId, kProxyId, {});
  if (landlock::version() >= 1) {
    using landlock::kReading;
    std::error_code absent;
    const std::string settings = std::filesystem::canonical("/etc/resolv.conf", absent).parent_path();
    landlock::restrict_self(kReading, {{"/etc", kReading},
                                       {"/usr", kReading},
                                       {"/lib", kReading},
                                       {"/lib64", kReading},
                                       {settings, kReading}});
  }
  base::confine(filters::proxy());
}

[[noreturn]] void serve() {
  constexpr int kMonitor = STDIN_FILENO;
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  base::set_all_signals_blocked(true);
  confine();
  const base::Packet first = base::receive_packet(kMonitor);
  if (first.transfer == base::Transfer::kClosed) ::_exit(0);  // The monitor only tried whether it can run.
  base::codec::require(first.fds.size() == 1);
  static Service service(base::decode<Setup>(first.bytes));
  std::array<pollfd, 2> watched{{{kMonitor, POLLIN, 0}, {first.fds[0].get(), POLLIN, 0}}};
  // A request is waiting already, so the first grants must be waited for.
  ::poll(watched.data(), 1, -1);
  while (::poll(watched.data(), watched.size(), -1) > 0) {
    // The monitor comes first, because a request may need its new grants.
    const bool from_monitor = watched[0].revents != 0;
    base::Packet packet = base::receive_packet(watched[from_monitor ? 0 : 1].fd);
    if (packet.transfer != base::Transfer::kDone) break;
    if (from_monitor) {
      service.use(base::decode<Grants>(base::read_all(packet.fds.at(0).get(), "the grants")));
    } else {
      service.answer(std::move(packet));
    }
  }
  ::_exit(0);
}

}  // namespace
}  // namespace pinfold::proxy

int main() {
  try {
    pinfold::proxy::serve();
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    ::_exit(1);
  }
}
