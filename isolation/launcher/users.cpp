#include "isolation/launcher/users.hpp"

#include <grp.h>
#include <sched.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "base/files.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

std::string extent(uid_t inside, uid_t outside, uid_t count) {
  if (count == 0) return "";
  return std::to_string(inside) + " " + std::to_string(outside) + " " + std::to_string(count) + "\n";
}

/// The kernel lets nobody write to a file whose owner or group has no mapping, so the others are mapped as
/// well.
std::string all_but(uid_t swapped, uid_t host_id, uid_t shift = 0) {
  if (swapped >= base::kFirstOwnId)
    throw base::Failure(base::Cause::kDenied, "the folder belongs to a sandbox's id");
  return extent(0, shift, swapped) + extent(swapped, host_id, 1) +
         extent(swapped + 1, shift + swapped + 1, base::kFirstOwnId - swapped - 1);
}

/// A namespace needs a process to be born with, but that process may be dead, so long as it is not reaped.
base::Fd make_user_namespace(int proc, const std::string& uid_map, const std::string& gid_map) {
  alignas(16) static std::array<char, 16 << 10> stack;
  const pid_t holder = check(::clone([](void*) { return 0; }, stack.data() + stack.size(),
                                     CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, nullptr),
                             "make a user namespace");
  const std::string folder = std::to_string(holder);
  base::write_file(proc, folder + "/uid_map", uid_map);
  base::write_file(proc, folder + "/gid_map", gid_map);
  base::Fd users = base::open_at(proc, folder + "/ns/user", O_RDONLY);
  check(::waitpid(holder, nullptr, 0), "waitpid");
  return users;
}

/// These calls report no error: an id that cannot be set reads back the current one.
bool set_file_ids(uid_t uid, gid_t gid) {
  ::setfsgid(gid);
  ::setfsuid(uid);
  return static_cast<gid_t>(::setfsgid(~0U)) == gid && static_cast<uid_t>(::setfsuid(~0U)) == uid;
}

}  // namespace

void map_own_user(uid_t uid, gid_t gid) {
  base::write_file(AT_FDCWD, "/proc/self/setgroups", "deny");
  base::write_file(AT_FDCWD, "/proc/self/uid_map", extent(kSandboxId, uid, 1));
  base::write_file(AT_FDCWD, "/proc/self/gid_map", extent(kSandboxId, gid, 1));
}

gid_t group_shift_for(const Create& request) {
  // All ordinary gids fit above this, where hosts have no files.
  constexpr gid_t kShift = 0x8000'0000;
  return request.kind == Kind::kNamespace && !request.permits.group_files ? kShift : 0;
}

base::Fd sandbox_user_namespace(int proc, uid_t first_host_id) {
  // 65534 is left out, so that the host's files, which show as that id, belong to nobody inside.
  const std::string map = extent(0, first_host_id, 65534);
  return make_user_namespace(proc, map, map);
}

base::Fd mount_user_namespace(int proc, uid_t uid, gid_t gid, uid_t host_id, gid_t group_shift) {
  return make_user_namespace(proc, all_but(uid, host_id), all_but(gid, host_id, group_shift));
}

void enter_user_namespace(int users, const base::Caller& caller, gid_t group_shift) {
  std::vector<gid_t> groups;
  if (caller.uid != 0) {
    groups = caller.groups;
    groups.push_back(caller.gid);
  }
  if (group_shift != 0)
    std::erase_if(groups, [](gid_t gid) { return gid >= base::kFirstOwnId; });  // No mount maps those.
  for (gid_t& gid : groups) gid += group_shift;
  check(::setgroups(groups.size(), groups.data()), "setgroups");
  check(::setns(users, CLONE_NEWUSER), "enter the user namespace");
}

void drop_privileges(bool change_ids, bool other_users) {
  std::vector<cap_value_t> kept;
  if (other_users) kept = {CAP_SETUID, CAP_SETGID, CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_KILL};
  for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
    if (std::ranges::count(kept, capability) == 0)
      check(::prctl(PR_CAPBSET_DROP, capability), "drop from the bounding set");
  }
  const uid_t id = other_users ? 0 : kSandboxId;
  if (change_ids) {
    check(::setresgid(id, id, id), "setresgid");
    check(::setresuid(id, id, id), "setresuid");
  }
  const std::unique_ptr<void, int (*)(void*)> owner(::cap_init(), ::cap_free);
  auto* const capabilities = static_cast<cap_t>(owner.get());
  for (const cap_value_t& capability : kept) {
    for (const cap_flag_t set : {CAP_PERMITTED, CAP_EFFECTIVE})
      check(::cap_set_flag(capabilities, set, 1, &capability, CAP_SET), "cap_set_flag");
  }
  check(::cap_set_proc(capabilities), "drop capabilities");
  if (::geteuid() != id || (!other_users && (::setuid(0) == 0 || ::setgid(0) == 0))) {
    throw base::Failure(base::Cause::kHost, "root could be regained after dropping it");
  }
}

void become_without_privilege(uid_t uid, gid_t gid, const std::vector<gid_t>& groups) {
  // With none left in the bounding set, even uid 0 has no capability after its exec.
  for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability)
    check(::prctl(PR_CAPBSET_DROP, capability), "drop from the bounding set");
  base::become_user(uid, gid, groups);
  const std::unique_ptr<void, int (*)(void*)> none(::cap_init(), ::cap_free);
  check(::cap_set_proc(static_cast<cap_t>(none.get())), "drop capabilities");
}

ActingAs::ActingAs(const base::Caller& caller) {
  check(::setgroups(caller.groups.size(), caller.groups.data()), "setgroups");
  // Leaving fsuid 0 also clears the capabilities that override file permissions.
  if (!set_file_ids(caller.uid, caller.gid)) throw base::Failure(EPERM, "take the caller's ids");
}

ActingAs::~ActingAs() {
  set_file_ids(0, 0);
  ::setgroups(0, nullptr);
}

}  // namespace pinfold::launcher
