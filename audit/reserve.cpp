#include "audit/reserve.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {
namespace {

constexpr off_t kReserveBytes = 8 << 20;
constexpr off_t kLeastBytes = 4096;
constexpr off_t kBlockBytes = 512;
/// Of a small disk, the reserve takes no more than one part in this many.
constexpr unsigned kParts = 8;

struct Room {
  off_t reserve = kReserveBytes;
  off_t free = 0;
};

Room room_beside(int file) {
  struct statvfs disk{};
  if (::fstatvfs(file, &disk) != 0 || disk.f_blocks == 0) return {.free = kReserveBytes};
  return {std::min(kReserveBytes, static_cast<off_t>(disk.f_blocks / kParts * disk.f_frsize)),
          static_cast<off_t>(disk.f_bavail * disk.f_frsize)};
}

}  // namespace

void keep_reserve(int file) {
  const struct stat status = base::status_of(file);
  const off_t held = (status.st_blocks * kBlockBytes) - status.st_size;
  if (held >= kReserveBytes / 2) return;
  for (off_t wanted = room_beside(file).reserve; wanted >= kLeastBytes && wanted > held; wanted /= 2) {
    if (::fallocate(file, FALLOC_FL_KEEP_SIZE, status.st_size, wanted) == 0 ||
        (errno != ENOSPC && errno != EDQUOT))
      return;
  }
}

void release_reserve(int file) {
  base::check(::ftruncate(file, base::status_of(file).st_size), "trim the log's file");
}

bool has_room_for_another(int file) {
  const Room room = room_beside(file);
  return room.free >= room.reserve;
}

}  // namespace pinfold::audit
