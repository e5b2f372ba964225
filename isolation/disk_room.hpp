// How full a file system is.
#pragma once

#include <sys/vfs.h>

#include <bit>
#include <cstdint>

namespace pinfold::meter {

/// What a file or a folder counts for at least, since even an empty one takes an inode.
inline constexpr std::uint64_t kLeastFileBytes = 4096;

struct Room {
  /// With `size`, this tells one file system from another. Some have 0.
  std::uint64_t id = 0;
  std::uint64_t size = 0;
  /// To a user without privilege.
  std::uint64_t available = 0;
  /// Its blocks and its files. Only a change in this means anything.
  std::uint64_t used = 0;

  [[nodiscard]] bool is_same_disk(const Room& other) const {
    return id != 0 && id == other.id && size == other.size;
  }
};

/// Its size is 0 if the file system has none, or does not say. `file` may be an O_PATH descriptor.
inline Room room_of(int file) {
  struct statfs disk{};
  if (::fstatfs(file, &disk) != 0) return {};
  const auto block = static_cast<std::uint64_t>(disk.f_frsize);
  return {
      .id = std::bit_cast<std::uint64_t>(disk.f_fsid),
      .size = disk.f_blocks * block,
      .available = disk.f_bavail * block,
      .used = ((disk.f_blocks - disk.f_bfree) * block) + ((disk.f_files - disk.f_ffree) * kLeastFileBytes)};
}

/// By how much `now` is above `before`, or 0.
inline std::uint64_t rise(std::uint64_t before, std::uint64_t now) { return now > before ? now - before : 0; }

}  // namespace pinfold::meter
