#include "isolation/proxy/redirected.hpp"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/error.hpp"

namespace pinfold::proxy {
namespace {

template <class Struct>
Struct read_as(const void* bytes) {
  Struct value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

base::Authority authority_of(const sockaddr_storage& end) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (end.ss_family == AF_INET) {
    const auto v4 = read_as<sockaddr_in>(&end);
    return {::inet_ntop(AF_INET, &v4.sin_addr, text.data(), text.size()), ntohs(v4.sin_port)};
  }
  const auto v6 = read_as<sockaddr_in6>(&end);
  const std::string plain = ::inet_ntop(AF_INET6, &v6.sin6_addr, text.data(), text.size());
  return {base::parse_authority("[" + plain + "]").host, ntohs(v6.sin6_port)};
}

}  // namespace

bool is_own_address(const std::string& address) {
  return address == "127.0.0.1" || address == "127.0.1.1" || address == "[::1]";
}

std::optional<Question> receive_question(int datagrams) {
  constexpr std::size_t kMostBytes = 1024;
  Question question{.bytes = std::string(kMostBytes, '\0')};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in_pktinfo))> control{};
  iovec content{question.bytes.data(), question.bytes.size()};
  msghdr message{&question.asker, sizeof question.asker, &content, 1, control.data(), control.size(), 0};
  const ssize_t size = ::recvmsg(datagrams, &message, MSG_DONTWAIT);
  if (size < 0) return std::nullopt;
  const cmsghdr* const arrival = CMSG_FIRSTHDR(&message);
  const bool is_ipv4 =
      arrival != nullptr && arrival->cmsg_level == IPPROTO_IP && arrival->cmsg_type == IP_PKTINFO;
  if (is_ipv4) question.server = read_as<in_pktinfo>(CMSG_DATA(arrival)).ipi_addr;
  question.bytes.resize(is_ipv4 ? static_cast<std::size_t>(size) : 0);
  return question;
}

std::optional<base::Authority> receive_refusal(int refusals) {
  constexpr std::size_t kWordBytes = 4;
  std::array<std::uint8_t, 64> packet{};
  sockaddr_storage sender{};
  socklen_t size = sizeof sender;
  if (::recvfrom(refusals, packet.data(), packet.size(), MSG_DONTWAIT, reinterpret_cast<sockaddr*>(&sender),
                 &size) < 0)
    return std::nullopt;
  const std::size_t ip_header =
      sender.ss_family == AF_INET ? read_as<iphdr>(packet.data()).ihl * kWordBytes : 0;
  return base::Authority{authority_of(sender).host, ntohs(read_as<in_port_t>(&packet.at(ip_header)))};
}

/// The kernel fills in the IP header's length and checksum, and UDP needs none.
void send_answer(int refusals, const Question& question, const std::string& answer) {
  iphdr ip{};
  ip.ihl = sizeof ip / sizeof(std::uint32_t);
  ip.version = IPVERSION;
  ip.ttl = IPDEFTTL;
  ip.protocol = IPPROTO_UDP;
  ip.saddr = question.server.s_addr;
  ip.daddr = question.asker.sin_addr.s_addr;
  udphdr udp{};
  udp.source = htons(redirect::kDnsPort);
  udp.dest = question.asker.sin_port;
  udp.len = htons(static_cast<std::uint16_t>(sizeof udp + answer.size()));
  const std::string packet = std::string(reinterpret_cast<const char*>(&ip), sizeof ip)
                                 .append(reinterpret_cast<const char*>(&udp), sizeof udp)
                                 .append(answer);
  // If it is lost, the resolver asks again.
  ::sendto(refusals, packet.data(), packet.size(), MSG_DONTWAIT,
           reinterpret_cast<const sockaddr*>(&question.asker), sizeof question.asker);
}

void knock(int socket, redirect::Knock what, const base::Authority& target) {
  const std::uint16_t port = htons(target.port.value_or(0));
  const auto send = [&](const auto& address) {
    ::sendto(socket, &what, sizeof what, MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&address),
             sizeof address);
  };
  if (target.host.starts_with('[')) {
    sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = port};
    ::inet_pton(AF_INET6, target.host.substr(1, target.host.size() - 2).c_str(), &address.sin6_addr);
    send(address);
  } else {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = port};
    ::inet_pton(AF_INET, target.host.c_str(), &address.sin_addr);
    send(address);
  }
}

std::optional<base::Authority> meant_target(int connection) {
  sockaddr_storage end{};
  socklen_t size = sizeof end;
  base::check(::getsockname(connection, reinterpret_cast<sockaddr*>(&end), &size), "getsockname");
  const base::Authority target = authority_of(end);
  return target.port == base::kProxyPort && is_own_address(target.host) ? std::nullopt
                                                                        : std::optional(target);
}

}  // namespace pinfold::proxy
