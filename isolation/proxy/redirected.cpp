#include "isolation/proxy/redirected.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/error.hpp"

namespace pinfold::proxy {
namespace {

using Address = std::vector<std::uint8_t>;

template <class Struct>
Address bytes_of(const Struct& address) {
  const auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof address>>(address);
  return {bytes.begin(), bytes.end()};
}

template <class Struct>
Struct read_as(const void* bytes) {
  Struct value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

Address address_in(const sockaddr_storage& end) {
  return end.ss_family == AF_INET ? bytes_of(read_as<sockaddr_in>(&end).sin_addr)
                                  : bytes_of(read_as<sockaddr_in6>(&end).sin6_addr);
}

std::optional<base::Authority> diverted_from(const Address& source, const Address& target) {
  const bool is_v4 = source.size() == sizeof(in_addr);
  const auto mark = is_v4 ? std::span<const std::uint8_t>(redirect::kMarkV4)
                          : std::span<const std::uint8_t>(redirect::kMarkV6);
  if (source.size() != target.size() || !std::equal(mark.begin(), mark.end(), source.begin()))
    return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(is_v4 ? AF_INET : AF_INET6, target.data(), text.data(), text.size());
  const std::string plain = text.data();
  return base::Authority{is_v4 ? plain : base::parse_authority("[" + plain + "]").host,
                         static_cast<std::uint16_t>((source[mark.size()] << 8U) | source.back())};
}

}  // namespace

std::optional<Datagram> receive_datagram(int socket) {
  constexpr std::size_t kMostBytes = 1024;
  Datagram datagram{.bytes = std::string(kMostBytes, '\0')};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in6_pktinfo))> control{};
  iovec content{datagram.bytes.data(), datagram.bytes.size()};
  msghdr message{&datagram.sender, sizeof datagram.sender, &content, 1, control.data(), control.size(), 0};
  const ssize_t size = ::recvmsg(socket, &message, MSG_DONTWAIT);
  if (size < 0) return std::nullopt;
  datagram.bytes.resize(static_cast<std::size_t>(size));
  const cmsghdr* const arrival = CMSG_FIRSTHDR(&message);
  if (arrival == nullptr || (arrival->cmsg_type != IP_PKTINFO && arrival->cmsg_type != IPV6_PKTINFO))
    return datagram;
  datagram.arrival.assign(control.data(), message.msg_controllen);
  datagram.target = diverted_from(address_in(datagram.sender),
                                  arrival->cmsg_type == IP_PKTINFO
                                      ? bytes_of(read_as<in_pktinfo>(CMSG_DATA(arrival)).ipi_addr)
                                      : bytes_of(read_as<in6_pktinfo>(CMSG_DATA(arrival)).ipi6_addr));
  return datagram;
}

void reply_to(const Datagram& question, int socket, std::string answer) {
  sockaddr_storage asker = question.sender;
  std::string source = question.arrival;
  iovec content{answer.data(), answer.size()};
  const msghdr message{&asker, sizeof asker, &content, 1, source.data(), source.size(), 0};
  ::sendmsg(socket, &message, MSG_DONTWAIT);  // A resolver asks again.
}

void knock(int socket, redirect::Knock what, const base::Authority& target) {
  const std::uint16_t port = htons(target.port.value());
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
  sockaddr_storage source{};
  sockaddr_storage target{};
  socklen_t size = sizeof source;
  base::check(::getpeername(connection, reinterpret_cast<sockaddr*>(&source), &size), "getpeername");
  base::check(::getsockname(connection, reinterpret_cast<sockaddr*>(&target), &size), "getsockname");
  return diverted_from(address_in(source), address_in(target));
}

}  // namespace pinfold::proxy
