#include "isolation/init/sockets.hpp"

#include <linux/capability.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>

#include "base/channel.hpp"
#include "base/hosts.hpp"
#include "isolation/init/task.hpp"
#include "isolation/redirect.hpp"

namespace pinfold::init {
namespace {

using base::check;

std::vector<base::Fd>& made_at_start() {
  static std::vector<base::Fd> sockets;
  return sockets;
}

sockaddr_in loopback_at(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/// It never waits. On the loopback a refusal comes within the call, and a busy server's answer may come
/// later.
template <class Address>
base::Fd connect_to(int family, const Address& address, Connected& outcome) {
  base::Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return {};
  const int hops = redirect::kInwardHops;
  if (::setsockopt(socket.get(), family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_TTL : IPV6_UNICAST_HOPS, &hops, sizeof hops) != 0 ||
      (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
       errno != EINPROGRESS))
    return {};
  pollfd state{socket.get(), POLLOUT, 0};
  if (::poll(&state, 1, 0) != 1 || (state.revents & POLLERR) == 0) return socket;
  ++outcome.refused_tries;
  return {};
}

}  // namespace

void redirect_then_become(std::uint32_t uid, bool keeps_root) {
  try {
    made_at_start() = redirect::lead_to_proxy();
  } catch (const base::Failure&) {
    made_at_start().clear();  // The supervisor sees that it gets only a listener.
  }
  std::vector<int> dropped{CAP_NET_ADMIN, CAP_NET_RAW};
  if (!keeps_root) dropped.push_back(CAP_SETUID);
  dropped.push_back(CAP_SETPCAP);
  for (const int capability : dropped)
    check(::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0), "give up a capability");
  if (!keeps_root) check(::setresuid(uid, uid, uid), "become the sandbox's user");
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{};
  check(::syscall(SYS_capget, &header, held.data()), "capget");
  for (const int capability : dropped) {
    for (std::uint32_t* set : {&held[0].effective, &held[0].permitted, &held[0].inheritable})
      *set &= ~CAP_TO_MASK(capability);
  }
  check(::syscall(SYS_capset, &header, held.data()), "give up capabilities");
}

void offer_proxys_sockets(int channel) try {
  std::vector<base::Fd> sockets = std::exchange(made_at_start(), {});
  if (sockets.empty()) {
    const int listener =
        sockets.emplace_back(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")).get();
    const sockaddr_in address = loopback_at(base::kProxyPort);
    check(::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "bind the proxy's port");
    check(::listen(listener, 1024), "listen");
  }
  send_event(channel, Listening{}, base::numbers_of(sockets));
} catch (const std::exception&) {
  send_event(channel, base::current_fault());
}

/// Some servers take "localhost" to mean only ::1.
void offer_connection(int channel, std::uint16_t port) {
  Connected outcome;
  base::Fd socket = connect_to(AF_INET, loopback_at(port), outcome);
  if (!socket)
    socket = connect_to(
        AF_INET6,
        sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback},
        outcome);
  send_event(channel, outcome, socket ? std::vector{socket.get()} : std::vector<int>());
}

}  // namespace pinfold::init
