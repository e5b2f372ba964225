#include "isolation/proxy/names.hpp"

#include <arpa/inet.h>
#include <arpa/nameser.h>

#include <array>
#include <cctype>
#include <cstring>

namespace pinfold::proxy {
namespace {

/// It is short, as a proxy that has restarted knows only the names that are listed in full.
constexpr std::uint32_t kTtlSeconds = 1;

void append_16(std::string& bytes, std::uint32_t number) {
  bytes += {static_cast<char>(number >> 8U), static_cast<char>(number)};
}

}  // namespace

std::optional<Query> read_query(std::string_view datagram) {
  HEADER header{};
  if (datagram.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, datagram.data(), sizeof header);
  if (header.qr != 0 || header.opcode != ns_o_query || ntohs(static_cast<std::uint16_t>(header.qdcount)) != 1)
    return std::nullopt;
  Query query;
  std::string_view rest = datagram.substr(sizeof header);
  while (!rest.empty() && rest[0] != 0) {
    const auto size = static_cast<unsigned char>(rest[0]);
    if (size > NS_MAXLABEL || size >= rest.size() || query.name.size() + size >= NS_MAXCDNAME)
      return std::nullopt;
    if (!query.name.empty()) query.name += '.';
    for (const char letter : rest.substr(1, size))
      query.name += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    rest.remove_prefix(1U + size);
  }
  if (rest.size() < 1 + NS_QFIXEDSZ) return std::nullopt;
  query.wants_ipv4 = rest[1] == 0 && rest[2] == ns_t_a;
  query.head = datagram.substr(0, datagram.size() - rest.size() + 1 + NS_QFIXEDSZ);
  return query;
}

std::string answer_to(const Query& query, const std::optional<std::string>& address) {
  const bool has_record = address && query.wants_ipv4;
  HEADER header{};
  std::memcpy(&header, query.head.data(), sizeof header);
  header.qr = header.ra = 1;
  header.aa = header.tc = header.ad = 0;
  header.rcode = address ? unsigned{ns_r_noerror} : unsigned{ns_r_nxdomain};
  header.ancount = htons(has_record ? 1 : 0);
  header.nscount = header.arcount = 0;
  std::string answer(query.head);
  std::memcpy(answer.data(), &header, sizeof header);
  if (!has_record) return answer;
  constexpr std::uint32_t kTheQuestionsName = (NS_CMPRSFLGS << 8U) | NS_HFIXEDSZ;
  for (const std::uint32_t field : {kTheQuestionsName, std::uint32_t{ns_t_a}, std::uint32_t{ns_c_in}, 0U,
                                    kTtlSeconds, std::uint32_t{NS_INADDRSZ}})
    append_16(answer, field);
  std::array<char, NS_INADDRSZ> bytes{};
  ::inet_pton(AF_INET, address->c_str(), bytes.data());
  return answer.append(bytes.data(), bytes.size());
}

std::optional<std::string> StandIns::address_of(const std::string& name) const {
  const auto found = addresses_.find(name);
  return found == addresses_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> StandIns::name_at(const std::string& address) const {
  const auto found = names_.find(address);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

const std::string& StandIns::add(const std::string& name) {
  // Some programs take an address that ends in 0 or 255 for no host's.
  constexpr std::size_t kLastBytes = 254;
  constexpr std::size_t kBytes = 256;
  constexpr std::size_t kAddresses = 2 * kBytes * kLastBytes;
  for (std::size_t index = std::hash<std::string>()(name) % kAddresses;; index = (index + 1) % kAddresses) {
    const std::size_t block = index / kLastBytes;
    std::string address = std::string(block < kBytes ? "198.18." : "198.19.") +
                          std::to_string(block % kBytes) + "." + std::to_string((index % kLastBytes) + 1);
    if (!names_.try_emplace(address, name).second) continue;
    in_order_.push_back(name);
    return addresses_[name] = std::move(address);
  }
}

void StandIns::forget_oldest() {
  names_.erase(addresses_.extract(in_order_.front()).mapped());
  in_order_.pop_front();
}

}  // namespace pinfold::proxy
