#include "isolation/launcher/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/launcher/renewal.hpp"
#include "isolation/redirect.hpp"

namespace pinfold::launcher {

using base::check;

namespace {

/// The supervisor names a container by its mounts, and could name one that has a way out.
void require_only_loopback() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the sandbox's interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if ((entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
      throw base::Failure(base::Cause::kDenied, "the sandbox has a real network");
  }
}

}  // namespace

void set_hostname() { check(::sethostname(kHostname, std::strlen(kHostname)), "sethostname"); }

void enter_empty_network(int proc, bool privileged) {
  check(::unshare(CLONE_NEWNET), "make the network namespace");
  const base::Fd socket(check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  ifreq loopback{};
  std::memcpy(loopback.ifr_name, "lo", 2);
  loopback.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  check(::ioctl(socket.get(), SIOCSIFFLAGS, &loopback), "bring the loopback up");
  // No port of a private loopback is worth protecting, and servers expect to have port 80.
  base::write_file(proc, "sys/net/ipv4/ip_unprivileged_port_start", "0");
  // This lets ping work with no capability. A user's daemon can name only a group that it has mapped.
  const std::string own = std::to_string(::getegid());
  base::write_file(proc, "sys/net/ipv4/ping_group_range", privileged ? "0 2147483647" : own + " " + own);
}

pid_t start_redirect(const Launch& launch, int sandbox) {
  if (launch.request.network)
    throw base::Failure(base::Cause::kDenied, "the sandbox was made with a network");
  const pid_t pid = check(::fork(), "fork");
  if (pid != 0) return pid;
  in_child(launch.channel, [&] {
    const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
    if (launch.request.kind == Kind::kDocker) {
      // No process of a container's can mount, so this is the /proc that the engine made.
      enter_container(launch, proc.get(), sandbox);
      check(::setns(base::open_at(AT_FDCWD, "/proc/1/ns/net", O_RDONLY).get(), CLONE_NEWNET),
            "enter the container's network");
    } else {
      check(::setns(sandbox, CLONE_NEWNET | (launch.shared.privileged ? 0 : CLONE_NEWUSER)),
            "enter the sandbox's network");
    }
    require_only_loopback();
    const std::vector<base::Fd> sockets = redirect::lead_to_proxy();
    // A daemon in a container may have this read-only.
    if (const base::Fd setting(::openat(proc.get(), "sys/net/ipv4/tcp_max_tw_buckets", O_WRONLY | O_CLOEXEC));
        setting)
      base::write_all(setting.get(), "0",
                      "the setting that keeps closed connections from holding their ports");
    base::send_packet(launch.channel, base::encode(init::Event(init::Listening{})),
                      base::numbers_of(sockets));
  });
}

}  // namespace pinfold::launcher
