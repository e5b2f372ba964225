#include "isolation/launcher/child.hpp"

#include <linux/sched.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/init_messages.hpp"
#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/network.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::Failure;

using Environment = std::vector<std::string>;

constexpr const char* kUserNamespaceRemedy =
    "This host may bar unprivileged user namespaces (see user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns): allow them, or "
    "start the "
    "daemon as root";
constexpr const char* kRootRemedy = "Inside a container, Pinfold needs CAP_SYS_ADMIN and an unmasked /proc";

Environment environment_of(const std::string& user, const std::string& home) {
  return {"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
          "LANG=C.UTF-8",
          "SHELL=/bin/sh",
          "HOME=" + home,
          "USER=" + user,
          "LOGNAME=" + user};
}

void join_cgroups(const CgroupAccess& cgroup) {
  for (const base::Fd& tasks : cgroup.tasks) base::write_all(tasks.get(), "0", "the cgroup's tasks");
}

/// Begins as pid 1 in a copy of the host's mounts: as the host's root, or with a user namespace's
/// capabilities. Nothing hostile runs in these namespaces yet, but other sandboxes may be changing the
/// workspace meanwhile.
Environment enter_namespace_sandbox(const Launch& launch) {
  const bool privileged = launch.shared.privileged;
  if (!privileged) map_own_user(launch.shared.uid, launch.shared.gid);
  make_mounts_private();
  const base::Fd proc = new_file_system("proc", {}, kNoSuid | kNoDev | kNoExec);
  HostTrees trees = clone_host_trees(launch, proc.get());
  const bool forbid_set_id = trees.workspace_is_anothers;

  check(::unshare(CLONE_NEWIPC | CLONE_NEWUTS), "make the ipc and uts namespaces");
  set_hostname();
  if (!launch.request.host_network) enter_empty_network(proc.get());
  enter_new_root(launch, std::move(trees), proc.get());

  // Under root the namespaces above belong to the host, so even a capability in this one has no power over
  // them.
  const base::Fd users = privileged ? sandbox_user_namespace(proc.get(), launch.first_host_id) : base::Fd();
  join_cgroups(launch.cgroup);  // Late, so that the set-up is not charged to the command.
  check(::unshare(CLONE_NEWCGROUP), "make the cgroup namespace");
  const rlimit no_core{0, 0};
  check(::setrlimit(RLIMIT_CORE, &no_core), "setrlimit");
  if (privileged) enter_user_namespace(users.get(), launch.caller);
  drop_privileges(privileged);
  load_filter(forbid_set_id ? launch.shared.filters.without_set_id : launch.shared.filters.usual);
  if (::chdir(kWorkspace) != 0) throw Failure(errno, "enter the workspace").blaming_caller();
  return environment_of(kUserName, kHome);
}

/// No isolation: the caller's own ids, files and network, inside a cgroup.
Environment enter_native(const Launch& launch) {
  const Caller& caller = launch.caller;
  join_cgroups(launch.cgroup);
  if (launch.shared.privileged) base::become_user(caller.uid, caller.gid, caller.groups);
  const base::Fd workspace = open_callers_path(launch.request.workspace.value_or("/"), true);
  if (::fchdir(workspace.get()) != 0) throw Failure(errno, "enter the workspace").blaming_caller();
  const passwd* entry = ::getpwuid(caller.uid);
  return entry != nullptr ? environment_of(entry->pw_name, entry->pw_dir)
                          : environment_of(std::to_string(caller.uid), "/");
}

/// Init gets its channel as stdin and no other descriptor of ours.
void exec_init(const Launch& launch, Environment environment) {
  const base::Fd null = base::open_at(AT_FDCWD, "/dev/null", O_RDWR);
  check(::dup2(launch.channel, STDIN_FILENO), "dup2");
  check(::dup2(null.get(), STDOUT_FILENO), "dup2");
  check(::dup2(null.get(), STDERR_FILENO), "dup2");
  check(::close_range(3, ~0U, CLOSE_RANGE_CLOEXEC), "close_range");
  std::string name = "pinfold-init";
  const std::array<char*, 2> argv{name.data(), nullptr};
  std::vector<char*> envp;
  for (std::string& entry : environment) envp.push_back(entry.data());
  envp.push_back(nullptr);
  check(::fexecve(launch.shared.init_program.get(), argv.data(), envp.data()), "start pinfold-init");
}

Failure explained(const Failure& failure, const Launch& launch) {
  const int os_error = failure.os_error();
  const bool barred = os_error == EPERM || os_error == EACCES || os_error == ENOSPC;
  if (launch.request.native || failure.cause() != base::Cause::kHost || !barred) return failure;
  return failure.with_remedy(launch.shared.privileged ? kRootRemedy : kUserNamespaceRemedy);
}

/// Never returns or unwinds into the launcher, whose destructors would destroy other sandboxes' cgroups.
[[noreturn]] void in_child(const Launch& launch) noexcept {
  try {
    check(::setsid(), "setsid");
    ::umask(022);
    exec_init(launch, launch.request.native ? enter_native(launch) : enter_namespace_sandbox(launch));
  } catch (const Failure& failure) {
    const init::Event report = init::Failed{failure.cause(), explained(failure, launch).what()};
    base::send_packet(launch.channel, base::encode(report));
  }
  ::_exit(1);
}

}  // namespace

pid_t start_child(const Launch& launch) {
  clone_args how{.exit_signal = SIGCHLD};
  if (!launch.request.native)
    how.flags = CLONE_NEWPID | CLONE_NEWNS | (launch.shared.privileged ? 0 : CLONE_NEWUSER);
  long pid = 0;
  if (launch.cgroup.clone_into) {
    how.flags |= CLONE_INTO_CGROUP;
    how.cgroup = static_cast<unsigned>(launch.cgroup.clone_into.get());
    pid = ::syscall(SYS_clone3, &how, sizeof how);
  } else {
    pid = ::syscall(SYS_clone, how.flags | SIGCHLD, 0, 0, 0, 0);  // Containers commonly bar clone3.
  }
  if (pid == 0) in_child(launch);
  if (pid < 0) throw explained(Failure(errno, "clone the sandbox's first process"), launch);
  return static_cast<pid_t>(pid);
}

}  // namespace pinfold::launcher
