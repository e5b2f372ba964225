#include "base/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "base/error.hpp"

namespace pinfold::base {
namespace {

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kMaxPacketFds * sizeof(int))> bytes{};
};

}  // namespace

std::pair<Fd, Fd> make_channel() {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Transfer send_packet(int channel, std::string_view bytes, const std::vector<int>& fds) {
  if (bytes.size() > kMaxPacketBytes || fds.size() > kMaxPacketFds) throw Failure(EMSGSIZE, "sendmsg");
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  Control control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!fds.empty()) {
    const std::size_t size = fds.size() * sizeof(int);
    const cmsghdr header{.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.bytes.data(), &header, sizeof header);
    std::memcpy(control.bytes.data() + CMSG_LEN(0), fds.data(), size);
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
  }
  while (::sendmsg(channel, &message, MSG_NOSIGNAL) < 0) {
    if (errno == EAGAIN) return Transfer::kWouldBlock;
    if (errno == EPIPE || errno == ECONNRESET) return Transfer::kClosed;
    if (errno != EINTR) throw Failure(errno, "sendmsg");
  }
  return Transfer::kDone;
}

Packet receive_packet(int channel) {
  // Clearing it would touch sixteen pages for a few bytes, and so would the probes that guard a stack.
  const auto storage = std::make_unique_for_overwrite<std::array<char, kMaxPacketBytes>>();
  auto& buffer = *storage;
  iovec data{buffer.data(), buffer.size()};
  Control control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  ssize_t size = 0;
  while ((size = ::recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) < 0) {
    if (errno == EAGAIN) return {.transfer = Transfer::kWouldBlock};
    // A peer that closes with our packet unread causes one ECONNRESET, ahead of what it had sent.
    if (errno != EINTR && errno != ECONNRESET) throw Failure(errno, "recvmsg");
  }
  Packet packet{.transfer = size == 0 ? Transfer::kClosed : Transfer::kDone};
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      packet.fds.emplace_back(fd);
    }
  }
  // A packet that was cut short is left empty, and so fails to decode.
  if ((message.msg_flags & MSG_TRUNC) == 0)
    packet.bytes.assign(buffer.data(), static_cast<std::size_t>(size));
  return packet;
}

std::vector<int> numbers_of(const std::vector<Fd>& fds) {
  std::vector<int> numbers;
  numbers.reserve(fds.size());
  for (const Fd& fd : fds) numbers.push_back(fd.get());
  return numbers;
}

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    throw Failure(Cause::kInvalid, "a socket's path must be 1 to 107 bytes long: '" + path + "'");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

}  // namespace pinfold::base
