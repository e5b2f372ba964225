#include "base/hosts.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::base {
namespace {

constexpr std::size_t kMaxNameBytes = 253;
constexpr std::size_t kMaxLabelBytes = 63;

[[noreturn]] void refuse(std::string_view text, std::string_view why) {
  throw Failure(Cause::kInvalid, "'" + std::string(text.substr(0, 100)) + "' " + std::string(why));
}

std::string normal_ipv6(const std::string& inner, std::string_view whole) {
  in6_addr address{};
  if (inner.find('\0') != std::string::npos || ::inet_pton(AF_INET6, inner.c_str(), &address) != 1)
    refuse(whole, "is not an IPv6 address");
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (IN6_IS_ADDR_V4MAPPED(&address))
    return ::inet_ntop(AF_INET, &address.s6_addr[12], text.data(), text.size());
  return std::string("[") + ::inet_ntop(AF_INET6, &address, text.data(), text.size()) + "]";
}

std::string normal_name(std::string name, std::string_view whole) {
  if (name.ends_with('.')) name.pop_back();
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  const std::vector<std::string> labels = split(name, '.');
  if (name.size() > kMaxNameBytes ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos ||
      labels.size() != 1 + static_cast<std::size_t>(std::ranges::count(name, '.')) ||
      std::ranges::any_of(labels, [](const std::string& label) { return label.size() > kMaxLabelBytes; })) {
    refuse(whole,
           "must be a host with an optional port, as example.org:443 or [2001:db8::1]; with no scheme or "
           "path, and in ASCII (xn--)");
  }
  // A resolver takes any of these for an address.
  const std::string& last = labels.back();
  in_addr address{};
  if ((last.starts_with("0x") || last.find_first_not_of("0123456789") == std::string::npos) &&
      ::inet_pton(AF_INET, name.c_str(), &address) != 1)
    refuse(whole, "must be a name, or an address of four decimal numbers");
  return name;
}

bool matches(std::string_view pattern, std::string_view host) {
  // No pattern stands for an address, as one that is listed passes even if it is private or the host's own.
  if (pattern == "*") return !Authority{std::string(host)}.is_address();
  return pattern.starts_with('*') ? host.ends_with(pattern.substr(1)) : pattern == host;
}

}  // namespace

bool Authority::is_address() const {
  return host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
}

std::string Authority::text() const { return port ? host + ":" + std::to_string(*port) : host; }

Authority parse_authority(std::string_view text) {
  Authority parsed;
  std::string host(text);
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    std::uint16_t port = 0;
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
    if (error != std::errc{} || end != text.end() || port == 0)
      refuse(text, "must be a host, with no scheme or path; any port is from 1 to 65535");
    parsed.port = port;
    host.resize(colon);
  }
  parsed.host = host.starts_with('[') && host.ends_with(']')
                    ? normal_ipv6(host.substr(1, host.size() - 2), text)
                    : normal_name(host, text);
  return parsed;
}

Authority parse_allowed(std::string_view text) {
  if (text == "*") return {"*"};
  if (text.starts_with("*:")) return {"*", parse_authority("any" + std::string(text.substr(1))).port};
  const bool wild = text.starts_with("*.");
  if (text.find('*', wild ? 1 : 0) != std::string_view::npos)
    refuse(text, "may have a * only alone, or as its first label, as in *.example.org");
  Authority parsed = parse_authority(text.substr(wild ? 2 : 0));
  if (wild && parsed.is_address()) refuse(text, "cannot be a pattern, as it is an address");
  if (wild) parsed.host.insert(0, "*.");
  return parsed;
}

bool allows(const std::vector<std::string>& list, const Authority& narrow) {
  if (!narrow.port) return allows(list, {narrow.host, 80}) && allows(list, {narrow.host, 443});
  const std::string ending = ":" + std::to_string(*narrow.port);
  return std::ranges::any_of(list, [&](std::string_view entry) {
    if (entry.ends_with(ending)) return matches(entry.substr(0, entry.size() - ending.size()), narrow.host);
    return (narrow.port == 80 || narrow.port == 443) && matches(entry, narrow.host);
  });
}

}  // namespace pinfold::base
