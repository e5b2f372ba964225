#include "base/peer.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::base {
namespace {

constexpr const char* kInsideSandbox = "a process inside a sandbox may not call the daemon";
/// Anyone can connect, and can make a table of gigabytes.
constexpr std::size_t kMaxMountTableBytes = 1 << 20;

template <class T>
T socket_option(int socket, int option) {
  T value{};
  socklen_t size = sizeof value;
  check(::getsockopt(socket, SOL_SOCKET, option, &value, &size), "read the caller's credentials");
  return value;
}

/// SO_PEERCRED on a listener, a socket pair or a client's end names whoever made or listened, which may be
/// root. And in a mount namespace anyone can give a socket our name, but not the supervisor as its owner.
/// A private daemon's connection is a pair, but there the maker is the only user whom it serves.
void check_accepted(int connection, const std::string& socket_path, uid_t acceptor) {
  sockaddr_un own{};
  socklen_t size = sizeof own;
  check(::getsockname(connection, reinterpret_cast<sockaddr*>(&own), &size), "getsockname");
  if (own.sun_family != AF_UNIX || socket_option<int>(connection, SO_TYPE) != SOCK_STREAM ||
      socket_option<int>(connection, SO_ACCEPTCONN) != 0 ||
      (!socket_path.empty() && status_of(connection).st_uid != acceptor) ||
      socket_path != std::string_view(own.sun_path, ::strnlen(own.sun_path, sizeof own.sun_path))) {
    throw Failure(Cause::kDenied, "the descriptor is not a client's connection to this daemon");
  }
}

std::vector<gid_t> groups_of(int connection) {
  socklen_t size = 0;
  gid_t none = 0;
  ::getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, &none, &size);  // Fails, and sets `size`.
  std::vector<gid_t> groups(size / sizeof(gid_t));
  check(::getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size),
        "read the caller's groups");
  return groups;
}

/// Anyone may read this.
std::string status_of_process(const std::string& process) {
  return read_file(AT_FDCWD, "/proc/" + process + "/status");
}

/// Returns the name and then the values of one line.
std::vector<std::string> field_in(const std::string& status, const std::string& name) {
  for (const std::string& line : split(status, '\n')) {
    if (line.starts_with(name + ":")) return split(line, '\t');
  }
  throw Failure(ENOENT, "find in a process's status", name);
}

bool is_in_our_pid_namespace(const std::string& status) {
  return field_in(status, "NSpid").size() == field_in(status_of_process("self"), "NSpid").size();
}

/// Every sandbox has a pid namespace of its own. The uid is compared too, as the pid may have passed to
/// another process.
bool is_outside_sandboxes(const ucred& peer) try {
  const std::string status = status_of_process(std::to_string(peer.pid));
  return is_in_our_pid_namespace(status) && field_in(status, "Uid").at(2) == std::to_string(peer.uid);
} catch (const Failure&) {
  return false;
}

/// A caller whose uid could be a sandbox's must be seen not to be one. That is no concern of a user's daemon,
/// which serves only that user.
void check_uid(const ucred& peer, uid_t acceptor) {
  if (peer.uid < kFirstOwnId || peer.uid > INT32_MAX) return;
  const bool is_a_helpers = peer.uid <= kFirstOwnId + 1;
  if (is_a_helpers || (peer.uid != acceptor && !is_outside_sandboxes(peer))) {
    throw Failure(Cause::kDenied,
                  std::string(kInsideSandbox) + ", and uid " + std::to_string(peer.uid) +
                      " is one that Pinfold uses itself. If it is yours, start a daemon of your own");
  }
}

}  // namespace

bool Who::includes(const Caller& caller) const {
  const auto member = [&](gid_t gid) {
    return gid == caller.gid || std::ranges::count(caller.groups, gid) > 0;
  };
  return everyone || std::ranges::count(uids, caller.uid) > 0 || std::ranges::any_of(gids, member);
}

Caller caller_of(int connection, const std::string& socket_path, uid_t acceptor) {
  check_accepted(connection, socket_path, acceptor);
  const auto peer = socket_option<ucred>(connection, SO_PEERCRED);
  check_uid(peer, acceptor);
  return {peer.uid, peer.gid, peer.pid, groups_of(connection)};
}

void refuse_if_sandboxed(const Caller& caller) {
  const std::string pid = std::to_string(caller.pid);
  if (caller.pid == 0 || is_in_our_pid_namespace(status_of_process(pid))) return;
  // A sandbox cannot change its mounts or its root. If the process has gone, the read throws.
  const std::string path = "/proc/" + pid + "/mountinfo";
  const std::string mounts = read_all(open_at(AT_FDCWD, path, O_RDONLY).get(), path, kMaxMountTableBytes);
  for (const std::string mark : {kRootSource, kInitInContainer}) {
    if (mounts.find(" " + mark + " ") != std::string::npos) throw Failure(Cause::kDenied, kInsideSandbox);
  }
}

}  // namespace pinfold::base
