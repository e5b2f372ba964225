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
#include <span>
#include <string>

#include "base/files.hpp"
#include "isolation/callers_groups.hpp"
#include "isolation/launcher/id_map.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

/// The last value is no id.
constexpr std::uint64_t kAllIds = UINT32_MAX;
/// The kernel shows an unmapped owner or group as this id.
constexpr uid_t kNobody = 65534;

/// The kernel lets nobody write to a file whose owner or group has no mapping, so a mount maps all the ids
/// that the sandbox's processes cannot take. The root of a container can take any.
IdMap ids_of_others(const Launch& launch, std::uint64_t shift) {
  IdMap ids;
  if (launch.request.kind == Kind::kDocker && launch.request.other_users) return ids;
  ids.map(0, shift, kAllIds - shift).map(kAllIds - shift, 0, shift);
  ids.unmap_outside(launch.first_host_id, kIdsPerBlock);
  return ids;
}

void set_groups(const std::vector<HeldGroup>& groups, std::vector<gid_t> more) {
  for (const HeldGroup& group : groups) more.push_back(group.held);
  check(::setgroups(more.size(), more.data()), "setgroups");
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

using Capabilities = std::vector<cap_value_t>;
using CapabilitySets = std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)>;

/// No exec can bring back what is not in the bounding set, not even for uid 0.
void bound_capabilities(const Capabilities& kept) {
  for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
    if (std::ranges::count(kept, capability) == 0)
      check(::prctl(PR_CAPBSET_DROP, capability), "drop from the bounding set");
  }
}

void keep_only(const Capabilities& kept, std::initializer_list<cap_flag_t> sets) {
  const CapabilitySets capabilities(::cap_init(), ::cap_free);
  for (const cap_value_t& capability : kept) {
    for (const cap_flag_t set : sets)
      check(::cap_set_flag(capabilities.get(), set, 1, &capability, CAP_SET), "cap_set_flag");
  }
  check(::cap_set_proc(capabilities.get()), "drop capabilities");
}

/// Enters a new user namespace, in which the daemon's user has the same ids as outside.
void enter_own_namespace(const Shared& shared, int proc) {
  check(::unshare(CLONE_NEWUSER), "make a user namespace");
  base::write_file(proc, "self/setgroups", "deny");
  base::write_file(proc, "self/uid_map", IdMap().map(shared.uid, shared.uid).text());
  base::write_file(proc, "self/gid_map", IdMap().map(shared.gid, shared.gid).text());
}

void enter_namespace_as(const Launch& launch, int proc, const base::Caller& on_disk, bool mapped) {
  std::vector<HeldGroup> groups;
  if (mapped) groups = held_groups(launch.caller, launch.request, launch.first_host_id);
  for (const gid_t gid : mapped ? std::vector<gid_t>() : on_disk.groups) groups.push_back({gid, gid});
  IdMap gids;
  for (const HeldGroup& group : std::span(groups).first(std::min(groups.size(), kMaxGroupAliases)))
    gids.map(group.on_disk, group.held);
  const Ids outside = mapped ? callers_host_ids(launch) : Ids{on_disk.uid, on_disk.gid};
  gids.map(on_disk.gid, outside.gid);
  const base::Fd users = make_user_namespace(proc, IdMap().map(on_disk.uid, outside.uid).text(), gids.text());
  set_groups(groups, {});
  check(::setns(users.get(), CLONE_NEWUSER), "enter the user namespace");
  check(::prctl(PR_SET_KEEPCAPS, 1), "keep the namespace's capabilities");
  check(::setresgid(on_disk.gid, on_disk.gid, on_disk.gid), "setresgid");
  check(::setresuid(on_disk.uid, on_disk.uid, on_disk.uid), "setresuid");
  keep_only({CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SETPCAP, CAP_SYS_CHROOT}, {CAP_PERMITTED, CAP_EFFECTIVE});
}

}  // namespace

Ids callers_ids(const Create& request) {
  if (!request.other_users) return {};
  return request.guard ? Ids{0, 0} : request.callers_ids;
}

bool map_own_user(const Launch& launch) {
  const auto is_written = [&](const char* map) {
    return launch.request.other_users && !base::read_file(AT_FDCWD, map).empty();
  };
  if (is_written("/proc/self/uid_map")) return true;
  const Ids ids = callers_ids(launch.request);
  base::write_file(AT_FDCWD, "/proc/self/uid_map", IdMap().map(ids.uid, launch.shared.uid).text());
  if (!is_written("/proc/self/gid_map")) {
    base::write_file(AT_FDCWD, "/proc/self/setgroups", "deny");
    base::write_file(AT_FDCWD, "/proc/self/gid_map", IdMap().map(ids.gid, launch.shared.gid).text());
  }
  return ids.uid == 0;
}

base::Fd sandbox_user_namespace(const Launch& launch, int proc) {
  // Only other users need the id that the host's files show as.
  const std::string map =
      IdMap().map(0, launch.first_host_id, launch.request.other_users ? kIdsPerBlock : kNobody).text();
  return make_user_namespace(proc, map, map);
}

base::Fd mount_user_namespace(const Launch& launch, int proc, const struct stat& owner) {
  const base::Caller& caller = launch.caller;
  if (launch.mount_users >= 0 && (caller.uid != 0 || (owner.st_uid == 0 && owner.st_gid == 0)))
    return base::Fd(check(::fcntl(launch.mount_users, F_DUPFD_CLOEXEC, 0), "dup"));
  const Ids host_ids = callers_host_ids(launch);
  IdMap uids = ids_of_others(launch, 0);
  IdMap gids = ids_of_others(launch, group_shift_for(launch.request));
  std::vector<HeldGroup> groups = held_groups(caller, launch.request, launch.first_host_id);
  groups.resize(std::min(groups.size(), kMaxGroupAliases));
  for (const HeldGroup& group : groups) gids.map(group.on_disk, group.held);
  const base::Caller on_disk = owner_on_disk(caller, owner);
  return make_user_namespace(proc, uids.map(on_disk.uid, host_ids.uid).text(),
                             gids.map(on_disk.gid, host_ids.gid).text());
}

base::Fd user_namespace_ahead(const Launch& launch, int proc) {
  const struct stat roots{};
  return mount_user_namespace(launch, proc, roots);
}

base::Fd images_user_namespace(int proc) {
  const std::string map = IdMap().map(0, kFirstImagesId, kIdsPerBlock).text();
  return make_user_namespace(proc, map, map);
}

base::Fd container_user_namespace(int proc) {
  constexpr uid_t kUser = base::kFirstOwnId + kSandboxId;
  const std::string map = IdMap().map(0, 0, kAllIds).map(kSandboxId, kUser).map(kUser, kSandboxId).text();
  return make_user_namespace(proc, map, map);
}

Ids callers_host_ids(const Launch& launch) {
  const Ids ids = callers_ids(launch.request);
  // A container's root is the host's.
  if (launch.request.kind == Kind::kDocker && ids.uid == 0) return ids;
  return {launch.first_host_id + ids.uid, launch.first_host_id + ids.gid};
}

base::Caller owner_on_disk(const base::Caller& caller, const struct stat& owner) {
  if (caller.uid != 0) return caller;
  return {.uid = owner.st_uid, .gid = owner.st_gid, .groups = other_groups(caller)};
}

void give_to(const Launch& launch, Ids user, int dir, const std::string& path) {
  const bool privileged = launch.shared.privileged;
  const uid_t first = privileged ? launch.first_host_id : 0;
  if (::fchownat(dir, path.c_str(), first + user.uid, first + user.gid, AT_SYMLINK_NOFOLLOW) != 0 &&
      (privileged || errno != EINVAL))
    throw base::Failure(errno, "chown", path);
}

void hold_containers_groups(const Launch& launch) {
  set_groups(held_groups(launch.caller, launch.request, base::kFirstOwnId), {base::kFirstOwnId + kSandboxId});
}

void enter_user_namespace(const Launch& launch, int users) {
  const base::Caller& caller = launch.caller;
  std::vector<gid_t> in_system_folders;
  if (launch.request.permits.group_files && caller.uid != 0) {
    in_system_folders = caller.groups;
    in_system_folders.push_back(caller.gid);
  }
  set_groups(held_groups(caller, launch.request, launch.first_host_id), std::move(in_system_folders));
  check(::setns(users, CLONE_NEWUSER), "enter the user namespace");
}

void drop_privileges(bool change_ids, bool other_users) {
  Capabilities kept;
  if (other_users) kept = {CAP_SETUID, CAP_SETGID, CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_KILL};
  bound_capabilities(kept);
  if (change_ids) {
    const uid_t id = other_users ? 0 : kSandboxId;
    check(::setresgid(id, id, id), "setresgid");
    check(::setresuid(id, id, id), "setresuid");
  }
  keep_only(kept, {CAP_PERMITTED, CAP_EFFECTIVE});
  // A sandbox with one user may have an image's USER as that, whose group can be 0.
  if (!other_users && (::setuid(0) == 0 || (::getegid() != 0 && ::setgid(0) == 0))) {
    throw base::Failure(base::Cause::kHost, "root could be regained after dropping it");
  }
}

void become_without_privilege(uid_t uid, gid_t gid, const std::vector<gid_t>& groups) {
  bound_capabilities({});
  base::become_user(uid, gid, groups);
  keep_only({}, {});
}

void enter_callers_namespace(const Launch& launch, int proc, const struct stat& owner, bool mapped) {
  if (!launch.shared.privileged) return enter_own_namespace(launch.shared, proc);
  enter_namespace_as(launch, proc, owner_on_disk(launch.caller, owner), mapped);
}

void keep_capabilities(const Capabilities& kept, std::optional<uid_t> id) {
  bound_capabilities(kept);
  if (id) {
    check(::prctl(PR_SET_KEEPCAPS, 1), "keep capabilities");
    base::become_user(*id, *id, {});
  }
  keep_only(kept, {CAP_PERMITTED, CAP_EFFECTIVE, CAP_INHERITABLE});
  for (const cap_value_t capability : kept)
    check(::cap_set_ambient(capability, CAP_SET), "keep a capability");
}

MakingFilesAs::MakingFilesAs(const Launch& launch, Ids ids) : privileged_(launch.shared.privileged) {
  if (!privileged_) return;
  const CapabilitySets before(::cap_get_proc(), ::cap_free);
  if (!set_file_ids(ids.uid, ids.gid)) throw base::Failure(EPERM, "take the sandbox's ids");
  check(::cap_set_proc(before.get()), "keep root's capabilities");
}

MakingFilesAs::~MakingFilesAs() {
  if (privileged_) set_file_ids(0, 0);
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
