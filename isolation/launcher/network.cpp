#include "isolation/launcher/network.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::launcher {

using base::check;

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

}  // namespace pinfold::launcher
