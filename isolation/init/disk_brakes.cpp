#include "isolation/init/disk_brakes.hpp"

#include <linux/falloc.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "base/process.hpp"
#include "isolation/landlock.hpp"

namespace pinfold::init {
namespace {

// Every file system takes these requests of XFS's as fallocate, with a length that a filter cannot read.
constexpr std::uint32_t kReserveSpace = 0x4030'5828;
constexpr std::uint32_t kReserveSpace64 = 0x4030'582A;
constexpr std::uint32_t kZeroRange = 0x4030'5839;

constexpr std::uint32_t kTakesNoRoom =
    FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE;

/// The sandbox's main filter has refused other architectures. Ours are little-endian.
constexpr sock_filter load_argument(std::size_t index, bool high_half = false) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                  static_cast<std::uint32_t>(offsetof(seccomp_data, args) + (index * sizeof(std::uint64_t)) +
                                             (high_half ? sizeof(std::uint32_t) : 0)));
}

}  // namespace

void cap_allocations(std::uint64_t bytes, int os_error) {
  const auto high = static_cast<std::uint32_t>(bytes >> 32U);
  const auto low = static_cast<std::uint32_t>(bytes);
  // A jump's two numbers say how many instructions to skip if it is true, and if it is false.
  const auto instructions = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 5),
      load_argument(1),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kReserveSpace, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kReserveSpace64, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kZeroRange, 0, 10),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),

      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 8),
      load_argument(1),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, kTakesNoRoom, 6, 0),
      load_argument(3, true),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, high, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, high, 0, 3),
      load_argument(3),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, low, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(os_error)),

      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  base::Filter filter(instructions.size());
  std::ranges::transform(instructions, filter.begin(),
                         [](sock_filter instruction) { return std::bit_cast<std::uint64_t>(instruction); });
  if (!base::load_filter(filter)) throw base::Failure(errno, "load the filter for fallocate");
}

void refuse_new_files() {
  if (landlock::version() < 1) return;
  landlock::restrict_self(LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |
                              LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_MAKE_FIFO |
                              LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_CHAR,
                          {});
}

}  // namespace pinfold::init
