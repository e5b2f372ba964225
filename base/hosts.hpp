// Hosts and allow-lists, as text. Nothing is looked up.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::base {

inline constexpr std::size_t kMaxAllowed = 256;
/// The proxy has this port on a sandbox's own loopback. It is fixed, so that the variables that name it are
/// too.
inline constexpr std::uint16_t kProxyPort = 13128;

struct Authority {
  /// A name in lower case with no last dot, or an address in its one usual form; IPv6 in brackets.
  std::string host;
  std::optional<std::uint16_t> port;

  [[nodiscard]] bool is_address() const;
  [[nodiscard]] std::string text() const;
};

/// For a refusal, in which port 0 means that only the name was looked up.
inline std::string server_text(const std::string& host, std::uint16_t port) {
  return port == 0 ? host : host + ":" + std::to_string(port);
}

/// "host" or "host:port". Throws for what programs read in different ways, such as "0x7f.1".
Authority parse_authority(std::string_view text);
/// The same, but the host may start with "*.", which stands for one label or more. No port means 80 and 443.
Authority parse_allowed(std::string_view text);

/// Whether all that `narrow` allows is on `list`. Each entry is in the form that `text` gives.
bool allows(const std::vector<std::string>& list, const Authority& narrow);

}  // namespace pinfold::base
