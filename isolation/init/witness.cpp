#include "isolation/init/witness.hpp"

#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>

#include <climits>

#include "base/files.hpp"
#include "isolation/mount_table.hpp"

namespace pinfold::init {
namespace {

/// With no server, a look-up goes to the loopback, and every resolver tries at least twice. A single datagram
/// to a closed port is some other program's.
constexpr std::uint64_t kDatagramsOfALookUp = 2;
/// This leaves room in a packet for the rest.
constexpr std::size_t kMaxMountBytes = 32 << 10;
/// A disk refuses writes some way before it has no free block.
constexpr std::uint64_t kLittleRoomBytes = 16 << 20;

/// The kernel makes the whole text anew for each read, so there is only one. A kernel with no IPv6 lacks a
/// file.
std::string read_counters(const char* path) {
  const base::Fd file(::open(path, O_RDONLY | O_CLOEXEC));
  std::string text(8 << 10, '\0');
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : 0;
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  return text;
}

/// In /proc/net/snmp each protocol has a line of names, and then a line of numbers.
std::uint64_t in_column(const std::string& text, const std::string& protocol, const std::string& name) {
  const std::size_t names = text.find(protocol + ": ");
  const std::size_t column = text.find(" " + name + " ", names);
  std::size_t at = text.find('\n', column);
  if (at == std::string::npos) return 0;
  for (const char letter : std::string_view(text).substr(names, column + 1 - names)) {
    if (letter == ' ' && at != std::string::npos) at = text.find(' ', at + 1);
  }
  return at == std::string::npos ? 0 : std::strtoull(&text[at], nullptr, 10);
}

/// In /proc/net/snmp6 each name is followed by its number.
std::uint64_t in_row(const std::string& text, const std::string& name) {
  const std::size_t at = text.find(name + " ");
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size()], nullptr, 10);
}

bool is_full(const std::string& folder) {
  struct statfs room{};
  if (::statfs(folder.c_str(), &room) != 0) return false;
  return (room.f_blocks > 0 && room.f_bavail == 0) || (room.f_files > 0 && room.f_ffree == 0);
}

/// Only a local file system is asked, as any other may never answer.
bool is_cwd_full(const std::string& type) {
  struct statfs room{};
  if (!base::matches_any(type, {"ext*", "xfs", "btrfs", "f2fs", "zfs", "tmpfs"}) || ::statfs(".", &room) != 0)
    return false;
  return room.f_bavail * static_cast<std::uint64_t>(room.f_bsize) < kLittleRoomBytes ||
         (room.f_files > 0 && room.f_ffree == 0);
}

void add_mounts(Evidence& evidence) {
  std::size_t bytes = 0;
  std::string cwd_mount;
  std::string cwd_type;
  for (const MountEntry& entry : read_mount_table("/proc/self/mountinfo")) {
    MountPoint mount{entry.point, entry.read_only};
    if (mount.path.size() >= cwd_mount.size() && base::is_within(evidence.cwd, mount.path)) {
      cwd_mount = mount.path;
      cwd_type = entry.type;
    }
    bytes += sizeof mount + mount.path.size();
    evidence.mounts.push_back(std::move(mount));
  }
  if (bytes > kMaxMountBytes) evidence.mounts.clear();
  evidence.cwd_is_full = is_cwd_full(cwd_type);
}

Since since(bool is_new, bool is_so) {
  if (is_new) return Since::kThisCommand;
  return is_so ? Since::kEarlier : Since::kNever;
}

}  // namespace

Attempts count_attempts() {
  const std::string ipv4 = read_counters("/proc/net/snmp");
  const std::string ipv6 = read_counters("/proc/net/snmp6");
  return {.no_route = in_column(ipv4, "Ip", "OutNoRoutes") + in_column(ipv4, "Ip", "OutDiscards") +
                      in_row(ipv6, "Ip6OutNoRoutes") + in_row(ipv6, "Ip6OutDiscards"),
          .unheard_datagrams = in_column(ipv4, "Udp", "NoPorts") + in_row(ipv6, "Udp6NoPorts"),
          .closed_ports = in_column(ipv4, "Tcp", "AttemptFails")};
}

Witness::Witness(Watchlist watchlist, bool lasting) : watchlist_(std::move(watchlist)), lasting_(lasting) {
  begin();
}

void Witness::begin() noexcept try {
  if (lasting_) before_ = count();
} catch (const std::exception& error) {
  base::log_error(error.what());
}

Witness::Counts Witness::count() const {
  Counts counts;
  for (const std::string& folder : watchlist_.scratch)
    counts.full_folders = (counts.full_folders << 1U) | (is_full(folder) ? 1U : 0U);
  if (watchlist_.network) counts.attempts = count_attempts();
  return counts;
}

Evidence Witness::evidence(bool failed) const noexcept try {
  if (watchlist_.scratch.empty()) return {};
  if (!failed) return {.attempts = watchlist_.network ? count_attempts() : Attempts{}};
  const Counts now = count();
  const auto tried_since = [&now](const Counts& then) {
    return now.attempts.no_route > then.attempts.no_route ||
           now.attempts.unheard_datagrams >= then.attempts.unheard_datagrams + kDatagramsOfALookUp;
  };
  std::array<char, PATH_MAX> cwd{};
  Evidence found{
      .attempts = now.attempts,
      .tried_network = since(tried_since(before_), tried_since({})),
      .scratch_full = since((now.full_folders & ~before_.full_folders) != 0, now.full_folders != 0),
      .cwd = ::getcwd(cwd.data(), cwd.size()) != nullptr ? cwd.data() : ""};
  add_mounts(found);
  struct stat system{};
  found.foreign_image = ::geteuid() == 0 && ::stat("/usr", &system) == 0 && system.st_uid != 0;
  return found;
} catch (const std::exception&) {
  return {};  // The command's result matters more than the reason for it.
}

}  // namespace pinfold::init
