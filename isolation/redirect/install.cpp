#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/hosts.hpp"
#include "isolation/redirect.hpp"

namespace pinfold::redirect {
namespace {

using base::check;

constexpr std::uint32_t kLoopbackIndex = 1;
constexpr std::uint16_t kNewThing = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_EXCL;

struct Attribute {
  rtattr header;
  std::uint32_t value;

  Attribute(std::uint16_t type, std::uint32_t content) : header{sizeof(Attribute), type}, value(content) {}
};

base::Fd open_socket(int family, int type, int protocol) {
  return base::Fd(
      check(::socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol), "make a socket for the proxy"));
}

/// The kernel does the work within the call, and answers only if it fails. An earlier try may have done a
/// part.
void tell_kernel(const base::Fd& netlink, const void* message, std::size_t size, std::string_view step) {
  check(::send(netlink.get(), message, size, 0), step);
  struct {
    nlmsghdr header;
    nlmsgerr error;
  } answer{};
  if (::recv(netlink.get(), &answer, sizeof answer, 0) > 0 && answer.error.error != -EEXIST)
    throw base::Failure(-answer.error.error, step);
}

void make_every_address_local(const base::Fd& routing, std::uint8_t family) {
  struct {
    nlmsghdr header;
    rtmsg route;
    Attribute device{RTA_OIF, kLoopbackIndex};
    Attribute source{RTA_PREFSRC, htonl(INADDR_LOOPBACK)};
  } request{.route = {.rtm_family = family,
                      .rtm_table = RT_TABLE_LOCAL,
                      .rtm_protocol = RTPROT_BOOT,
                      .rtm_scope = RT_SCOPE_HOST,
                      .rtm_type = RTN_LOCAL}};
  const auto size =
      static_cast<std::uint32_t>(sizeof request - (family == AF_INET ? 0 : sizeof request.source));
  request.header = {.nlmsg_len = size, .nlmsg_type = RTM_NEWROUTE, .nlmsg_flags = kNewThing};
  tell_kernel(routing, &request, size, "add the sandbox's local route");
}

/// A host with only 127.0.0.1 has no IPv4, as far as a look-up with AI_ADDRCONFIG goes.
void add_second_address(const base::Fd& routing) {
  constexpr std::uint32_t kHostnamesAddress = 0x7f000101;
  struct {
    nlmsghdr header;
    ifaddrmsg address{
        .ifa_family = AF_INET, .ifa_prefixlen = 8, .ifa_scope = RT_SCOPE_HOST, .ifa_index = kLoopbackIndex};
    Attribute local{IFA_LOCAL, htonl(kHostnamesAddress)};
  } request{};
  request.header = {.nlmsg_len = sizeof request, .nlmsg_type = RTM_NEWADDR, .nlmsg_flags = kNewThing};
  tell_kernel(routing, &request, sizeof request, "add the sandbox's own address");
}

void enable(const base::Fd& socket, int level, int option) {
  const int on = 1;
  check(::setsockopt(socket.get(), level, option, &on, sizeof on), "set up a socket for the proxy");
}

base::Fd bound_socket(int family, int type) {
  base::Fd socket = open_socket(family, type, 0);
  enable(socket, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
         family == AF_INET ? IP_TRANSPARENT : IPV6_TRANSPARENT);
  const sockaddr_in v4{
      .sin_family = AF_INET, .sin_port = htons(base::kProxyPort), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const sockaddr_in6 v6{
      .sin6_family = AF_INET6, .sin6_port = htons(base::kProxyPort), .sin6_addr = in6addr_loopback};
  check(family == AF_INET ? ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
                          : ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&v6), sizeof v6),
        "bind the proxy's port");
  return socket;
}

/// It gets each reset that answers a connection's first packet, and nothing of the sandbox's other traffic.
base::Fd refusals_socket(int family) {
  constexpr std::uint32_t kSequenceOffset = 4;
  constexpr std::uint32_t kFlagsOffset = 13;
  constexpr std::uint32_t kResetAndAck = 0x14;
  constexpr std::uint32_t kKeptBytes = 64;
  // Only with IPv4 does a raw socket's packet start with the IP header, whose length the first step finds.
  const auto find_header =
      static_cast<std::uint16_t>(BPF_LDX | (family == AF_INET ? BPF_B | BPF_MSH : BPF_IMM));
  std::array<sock_filter, 7> steps{
      {BPF_STMT(find_header, 0), BPF_STMT(BPF_LD | BPF_B | BPF_IND, kFlagsOffset),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kResetAndAck, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_IND, kSequenceOffset), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, kKeptBytes), BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog filter{steps.size(), steps.data()};
  base::Fd socket = open_socket(family, SOCK_RAW, IPPROTO_TCP);
  check(::setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter),
        "filter the proxy's raw socket");
  enable(socket, SOL_SOCKET, SO_LOCK_FILTER);
  return socket;
}

/// The sockets come first and the route last, so that a failure leaves no connection led astray.
std::vector<base::Fd> lead_family(std::uint8_t family, const base::Fd& filtering, const base::Fd& routing) {
  constexpr int kBacklog = 1024;
  std::vector<base::Fd> sockets;
  sockets.push_back(bound_socket(family, SOCK_STREAM));
  check(::listen(sockets[kListener].get(), kBacklog), "listen");
  sockets.push_back(bound_socket(family, SOCK_DGRAM));
  sockets.push_back(refusals_socket(family));
  // A connection that it accepts has the port that was meant, which the sandbox's servers must still be able
  // to bind.
  enable(sockets[kListener], SOL_SOCKET, SO_REUSEADDR);
  if (family == AF_INET) {
    enable(sockets[kDatagrams], IPPROTO_IP, IP_PKTINFO);
    enable(sockets[kRefusals], IPPROTO_IP, IP_HDRINCL);
  }
  const std::string_view rules = family == AF_INET ? rules_v4() : rules_v6();
  tell_kernel(filtering, rules.data(), rules.size(),
              "load rules, which need the kernel's nf_tables, nft_socket, nft_tproxy and nft_reject");
  make_every_address_local(routing, family);
  return sockets;
}

}  // namespace

std::vector<base::Fd> lead_to_proxy() {
  const base::Fd filtering = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
  const base::Fd routing = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  std::vector<base::Fd> sockets = lead_family(AF_INET, filtering, routing);
  add_second_address(routing);
  try {
    std::ranges::move(lead_family(AF_INET6, filtering, routing), std::back_inserter(sockets));
  } catch (const base::Failure&) {
    return sockets;  // The sandbox has no IPv6.
  }
  return sockets;
}

}  // namespace pinfold::redirect
