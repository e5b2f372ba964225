// Who is calling. Only the kernel is asked: no message has a field for it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace pinfold::base {

/// The host's ids from here to 2^31 are for the supervisor, the proxy and then sandboxes. They lie above the
/// ranges that systemd, SSSD and useradd hand out, but a cloud directory may give one to a caller too.
inline constexpr std::uint32_t kFirstOwnId = 0x7800'0000;

// Marks in a process's mount table, by which any daemon can tell that it is in any Pinfold sandbox.
inline constexpr const char* kRootSource = "pinfold-sandbox";
inline constexpr const char* kInitInContainer = "/.pinfold/init";

struct Caller {
  uid_t uid = 0;
  gid_t gid = 0;
  /// 0 if it is in a pid namespace that ours does not contain.
  pid_t pid = 0;
  std::vector<gid_t> groups;
  /// The path of its executable, for the log alone. Empty if unknown.
  std::string program;
};

/// Users and groups, as a policy names them.
struct Who {
  std::vector<uid_t> uids;
  std::vector<gid_t> gids;
  bool everyone = false;

  [[nodiscard]] bool includes(const Caller& caller) const;
  bool operator==(const Who&) const = default;
};

/// Refuses anything but a connection that was accepted on `socket_path`, by the user `acceptor`.
Caller caller_of(int connection, const std::string& socket_path, uid_t acceptor);

/// Refuses a caller inside this or another daemon's sandbox, and one who cannot be looked at. One in a pid
/// namespace above ours is in none of ours, and passes.
void refuse_if_sandboxed(const Caller& caller);

}  // namespace pinfold::base
