// Packets with descriptors over a SOCK_SEQPACKET pair: how Pinfold's processes talk to each other.
#pragma once

#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::base {

inline constexpr std::size_t kMaxPacketBytes = 64 << 10;
inline constexpr std::size_t kMaxPacketFds = 8;

enum class Transfer : std::uint8_t { kDone, kWouldBlock, kClosed };

struct Packet {
  Transfer transfer = Transfer::kClosed;
  std::string bytes;
  /// Fewer than were sent, if this process has run out of descriptors.
  std::vector<Fd> fds;
};

std::pair<Fd, Fd> make_channel();
Transfer send_packet(int channel, std::string_view bytes, const std::vector<int>& fds = {});
Packet receive_packet(int channel);
std::vector<int> numbers_of(const std::vector<Fd>& fds);

/// Fails if `path` is too long for a Unix socket.
sockaddr_un socket_address(const std::string& path);

}  // namespace pinfold::base
