#include "isolation/init/landlock.hpp"

#include <linux/landlock.h>
#include <sys/syscall.h>

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/init/workspace.hpp"
#include "isolation/landlock.hpp"

namespace pinfold::init {

using landlock::kScopeSignal;
using landlock::kTruncate;

bool has_landlock() { return landlock::version() >= 1; }

void shut_out_host_sockets() {
  if (!landlock::guards_sockets()) return;
  // Any ruleset bars moving files between folders, unless it says otherwise.
  landlock::restrict_self(landlock::kResolveUnix | landlock::kRefer, {{"/", landlock::kRefer}});
}

base::Fd scratch_only_ruleset() {
  const long abi = base::check(landlock::version(), "use Landlock");
  const std::uint64_t handled = landlock::changes(abi);
  // {files, network, scope}. From version 6 it can also keep the command from signalling its reaper or the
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
    const base::Fd target(::open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!target) continue;
    // A rule covers all that is below it, and a native workspace can be anywhere.
    const std::string real = path_of(target.get());
    if (base::is_within(workspace, real) || base::is_within(real, workspace)) continue;
    const bool folder = S_ISDIR(base::status_of(target.get()).st_mode);
    const landlock_path_beneath_attr rule{
        folder ? handled : handled & (LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate), target.get()};
    base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                "allow writes to", path);
  }
  return ruleset;
}

}  // namespace pinfold::init
