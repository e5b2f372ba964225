#include "isolation/init/landlock.hpp"

#include <linux/landlock.h>
#include <sys/syscall.h>

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

// Newer than the headers of the oldest kernel that we build for.
constexpr std::uint64_t kRefer = 1 << 13;
constexpr std::uint64_t kTruncate = 1 << 14;
constexpr std::uint64_t kScopeSignal = 1 << 1;
constexpr std::uint64_t kChanges = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                                   LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |
                                   LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
                                   LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
                                   LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM;

long version() { return ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION); }

}  // namespace

bool has_landlock() { return version() >= 1; }

base::Fd scratch_only_ruleset() {
  const long abi = base::check(version(), "use Landlock");
  const std::uint64_t handled = kChanges | (abi >= 2 ? kRefer : 0) | (abi >= 3 ? kTruncate : 0);
  // {files, network, scope}. From version 6 it can also keep the command from signalling its keeper or the
  // services.
  const std::array<std::uint64_t, 3> attributes{handled, 0, abi >= 6 ? kScopeSignal : 0};
  base::Fd ruleset(static_cast<int>(
      base::check(::syscall(SYS_landlock_create_ruleset, attributes.data(), sizeof attributes, 0),
                  "make a Landlock ruleset")));
  // Not $HOME, where a file could make the lender's next command write on its behalf.
  const std::vector<std::string> writable{"/tmp",      "/var/tmp", "/dev/shm",  "/dev/null", "/dev/zero",
                                          "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"};

  const std::string workspace = nearest_existing(".");
  for (const std::string& path : writable) {
    const base::Fd place(::open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!place) continue;
    // A rule covers all that is below it, and a native workspace can be anywhere.
    const std::string real = path_of(place.get());
    if (base::is_within(workspace, real) || base::is_within(real, workspace)) continue;
    const bool folder = S_ISDIR(base::status_of(place.get()).st_mode);
    const landlock_path_beneath_attr rule{
        folder ? handled : handled & (LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate), place.get()};
    base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                "allow writes to", path);
  }
  return ruleset;
}

}  // namespace pinfold::init
