#include "isolation/proxy/addresses.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace pinfold::proxy {
namespace {

using Bytes = std::array<unsigned char, 16>;

struct Block {
  const char* start;
  unsigned bits;
};

/// IANA's special-purpose blocks, and Azure's address for its host, which is not among them.
constexpr auto kSpecialV4 = std::to_array<Block>({{"0.0.0.0", 8},
                                                  {"10.0.0.0", 8},
                                                  {"100.64.0.0", 10},
                                                  {"127.0.0.0", 8},
                                                  {"168.63.129.16", 32},
                                                  {"169.254.0.0", 16},
                                                  {"172.16.0.0", 12},
                                                  {"192.0.0.0", 24},
                                                  {"192.0.2.0", 24},
                                                  {"192.88.99.0", 24},
                                                  {"192.168.0.0", 16},
                                                  {"198.18.0.0", 15},
                                                  {"198.51.100.0", 24},
                                                  {"203.0.113.0", 24},
                                                  {"224.0.0.0", 3}});
constexpr Block kGlobalV6{"2000::", 3};
/// Teredo and 6to4, which wrap IPv4 addresses, are among these.
constexpr auto kSpecialV6 =
    std::to_array<Block>({{"2001::", 23}, {"2001:db8::", 32}, {"2002::", 16}, {"3fff::", 20}});
constexpr Block kNat64{"64:ff9b::", 96};

bool lies_in(int family, const Bytes& address, const Block& block) {
  Bytes start{};
  ::inet_pton(family, block.start, start.data());
  for (unsigned bit = 0; bit < block.bits; ++bit) {
    if (((address.at(bit / 8) ^ start.at(bit / 8)) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

bool lies_in_none(int family, const Bytes& address, const auto& blocks) {
  return std::ranges::none_of(blocks, [&](const Block& block) { return lies_in(family, address, block); });
}

}  // namespace

bool is_public(const std::string& address) {
  Bytes bytes{};
  if (!address.starts_with('['))
    return ::inet_pton(AF_INET, address.c_str(), bytes.data()) == 1 &&
           lies_in_none(AF_INET, bytes, kSpecialV4);
  if (::inet_pton(AF_INET6, address.substr(1, address.size() - 2).c_str(), bytes.data()) != 1) return false;
  if (lies_in(AF_INET6, bytes, kNat64))
    return lies_in_none(AF_INET, {bytes[12], bytes[13], bytes[14], bytes[15]}, kSpecialV4);
  return lies_in(AF_INET6, bytes, kGlobalV6) && lies_in_none(AF_INET6, bytes, kSpecialV6);
}

Addresses addresses_for(const base::Authority& target,
                        const std::function<bool(const base::Authority&)>& allowed, const Resolver& host) {
  if (!allowed(target)) throw base::Failure(base::Cause::kDenied, "it is not on the allow-list");
  if (target.is_address()) return {target.host};
  Addresses found = host.resolve(target.host);
  const Addresses own = host.own_addresses();
  const std::string first = found.empty() ? "no address" : found.front();
  std::erase_if(found, [&](const std::string& address) {
    return (!is_public(address) || std::ranges::count(own, address) > 0) && !allowed({address, target.port});
  });
  if (found.empty()) {
    throw base::Failure(base::Cause::kDenied,
                        "it resolves to " + first +
                            ", which is private or the host's own, and is not itself on the allow-list");
  }
  return found;
}

}  // namespace pinfold::proxy
