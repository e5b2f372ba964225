// What is at a path at one moment.
#pragma once

#include <cstdint>
#include <ctime>
#include <string>

namespace pinfold::changes {

inline constexpr std::int64_t kSecond = 1'000'000'000;

/// In nanoseconds, as all times here are.
inline std::int64_t now(clockid_t clock = CLOCK_REALTIME) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return (time.tv_sec * kSecond) + time.tv_nsec;
}

/// `kOther` is a socket or a device. The numbers are stored.
enum class Kind : std::uint8_t { kAbsent, kFile, kFolder, kLink, kPipe, kOther, kLast = kOther };

struct Version {
  Kind kind = Kind::kAbsent;
  /// A file's has no set-id bits, so that they are neither a change nor ever written.
  std::uint32_t mode = 0;
  /// These two are of a file's content or a link's target. A file has no hash until it has been read.
  std::uint64_t size = 0;
  std::string hash;
  std::int64_t mtime = 0;
  /// Of a git index that has been read: see `meaning_of_git_index`.
  std::string meaning;

  [[nodiscard]] bool exists() const { return kind != Kind::kAbsent; }
  [[nodiscard]] bool is_folder() const { return kind == Kind::kFolder; }
  [[nodiscard]] bool is_unread() const { return kind == Kind::kFile && hash.empty(); }

  static void fields(auto& self, auto& io) {
    io(self.kind, self.mode, self.size, self.hash, self.mtime, self.meaning);
  }
};

/// Whether only their content could tell them apart.
inline bool look_alike(const Version& one, const Version& other) {
  return one.kind == other.kind && one.mode == other.mode && one.size == other.size;
}

/// Times do not count. A file that has not been read is the same as no other.
inline bool same(const Version& one, const Version& other) {
  return look_alike(one, other) && one.hash == other.hash && !one.is_unread();
}

/// Whether to go from one to the other is no change: they are the same, or git has only refreshed its index.
inline bool equivalent(const Version& one, const Version& other) {
  return same(one, other) || (!one.meaning.empty() && one.meaning == other.meaning);
}

/// Tells that a file has not changed, without reading it.
struct Stamp {
  std::uint64_t inode = 0;
  std::int64_t ctime = 0;
  /// False if the file was so new that a second write could have got the same time.
  bool is_reliable = false;

  [[nodiscard]] bool equals(const Stamp& other) const { return inode == other.inode && ctime == other.ctime; }
  [[nodiscard]] bool vouches_for(const Stamp& later) const { return is_reliable && equals(later); }

  static void fields(auto& self, auto& io) { io(self.inode, self.ctime, self.is_reliable); }
};

}  // namespace pinfold::changes
