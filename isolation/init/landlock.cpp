#include "isolation/init/landlock.hpp"

#include <linux/landlock.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/init/workspace.hpp"
#include "isolation/landlock.hpp"
#include "isolation/mount_table.hpp"

namespace pinfold::init {

using landlock::kScopeSignal;
using landlock::kTruncate;

namespace {

/// Where each mount is that can be written and is not of scratch space, which /tmp stands for. That may be on
/// the same device as the host's folders.
std::vector<std::string> writable_host_mounts() {
  const std::vector<MountEntry> mounts = read_mount_table("/proc/self/mountinfo");
  const auto tmp = std::ranges::find(mounts, "/tmp", &MountEntry::point);
  const auto is_scratch = [&](const MountEntry& mount) {
    return tmp != mounts.end() && mount.device == tmp->device &&
           mount.root.starts_with(tmp->root.substr(0, tmp->root.rfind('/') + 1));
  };
  std::vector<std::string> points;
  for (const MountEntry& mount : mounts) {
    if (!mount.read_only && !is_scratch(mount)) points.push_back(mount.point);
  }
  return points;
}

}  // namespace

bool has_landlock() { return landlock::version() >= 1; }

void shut_out_host_sockets() {
  if (!landlock::guards_sockets()) return;
  // Any ruleset bars moving files between folders, unless it says otherwise.
  landlock::restrict_self(landlock::kResolveUnix | landlock::kRefer, {{"/", landlock::kRefer}});
}

base::Fd scratch_only_ruleset(bool native, std::vector<std::string>& env) {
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
  const std::vector<std::string> mounts = native ? std::vector<std::string>() : writable_host_mounts();
  std::string temporary;
  for (const std::string& path : writable) {
    const base::Fd target(::open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!target) continue;
    // A rule covers all that is below it, mounts included, and the host's folders can be anywhere.
    const std::string real = path_of(target.get());
    if (base::is_within(workspace, real) || base::is_within(real, workspace)) continue;
    if (std::ranges::any_of(
            mounts, [&](const std::string& point) { return point != real && base::is_within(point, real); }))
      continue;
    const bool folder = S_ISDIR(base::status_of(target.get()).st_mode);
    if (folder && temporary.empty() && path != "/dev/pts") temporary = path;
    const landlock_path_beneath_attr rule{
        folder ? handled : handled & (LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate), target.get()};
    base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                "allow writes to", path);
  }
  const auto names_one = [](const std::string& entry) { return entry.starts_with("TMPDIR="); };
  if (!temporary.empty() && temporary != "/tmp" && std::ranges::none_of(env, names_one))
    env.push_back("TMPDIR=" + temporary);
  return ruleset;
}

}  // namespace pinfold::init
