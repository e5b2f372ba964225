#include "isolation/launcher/child.hpp"

#include <linux/keyctl.h>
#include <linux/sched.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"
#include "isolation/grants.hpp"
#include "isolation/init_messages.hpp"
#include "isolation/launcher/callers_folders.hpp"
#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/network.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/staged_view.hpp"
#include "isolation/launcher/subordinate_ids.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::Failure;

using Environment = std::vector<std::string>;

constexpr const char* kUserNamespaceRemedy =
    "This host may bar unprivileged user namespaces (see user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns): allow them, "
    "on Ubuntu by the AppArmor profile in Pinfold's .deb, or start the daemon as root";
constexpr const char* kRootRemedy = "Inside a container, Pinfold needs CAP_SYS_ADMIN and an unmasked /proc";

Environment environment_of(const std::string& user, const std::string& home) {
  return {std::string("PATH=") + base::kSystemPath,
          "LANG=C.UTF-8",
          "SHELL=/bin/sh",
          "HOME=" + home,
          "USER=" + user,
          "LOGNAME=" + user};
}

void take_on_limits(const Launch& launch) {
  for (const base::Fd& tasks : launch.cgroup.tasks) base::write_all(tasks.get(), "0", "the cgroup's tasks");
  cores::keep_to(launch.cores);
}

/// A session keyring survives every change of ids, and root's may hold its keys. In a container it is barred.
void leave_keyring() {
  if (::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr) < 0 && errno != ENOSYS && errno != EPERM)
    throw Failure(errno, "leave the daemon's keyring");
}

/// A command can make init run again, and reach its file by /proc/PID/exe. If that is the sandbox's own
/// user's, the way must lead through a read-only mount. Empty if there is no need.
base::Fd read_only_init(const Shared& shared) {
  const struct stat status = base::status_of(shared.programs[kInit].get());
  if (shared.privileged || status.st_uid != ::geteuid() || status.st_nlink == 0) return {};
  return clone_tree(
      AT_FDCWD, base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(shared.programs[kInit].get())),
      kReadOnly);
}

/// Begins as pid 1 in a copy of the host's mounts: as the host's root, or with a user namespace's
/// capabilities. Nothing hostile runs in these namespaces yet, but other sandboxes may be changing the
/// workspace meanwhile.
Environment enter_namespace_sandbox(const Launch& launch, base::Fd& init, std::string& git_folder) {
  const bool privileged = launch.shared.privileged;
  const bool has_root = (privileged || map_own_user(launch)) && launch.request.other_users;
  make_mounts_private();
  init = read_only_init(launch.shared);
  const base::Fd proc = new_file_system("proc", {}, kNoSuid | kNoDev | kNoExec);
  // Under root the other namespaces belong to the host, so even a capability in this one has no power over
  // them.
  const base::Fd users = privileged ? sandbox_user_namespace(launch, proc.get()) : base::Fd();
  const base::Fd mount_users =
      privileged && launch.request.awaits_workspace ? user_namespace_ahead(launch, proc.get()) : base::Fd();
  HostTrees trees = clone_host_trees(launch, proc.get(), open_host_trees(launch, proc.get()));
  git_folder = trees.git_folder;

  check(::unshare(CLONE_NEWIPC | CLONE_NEWUTS), "make the ipc and uts namespaces");
  set_hostname();
  if (!launch.request.network) enter_empty_network(proc.get(), privileged);
  const EnteredRoot root = enter_new_root(launch, std::move(trees), proc.get(), users.get());

  take_on_limits(launch);  // This is late, so that the set-up is not charged to the command.
  check(::unshare(CLONE_NEWCGROUP), "make the cgroup namespace");
  const rlimit no_core{0, 0};
  check(::setrlimit(RLIMIT_CORE, &no_core), "setrlimit");
  if (privileged) enter_user_namespace(launch, users.get());
  drop_privileges(privileged || has_root, has_root);
  if (!base::load_filter(launch.shared.filters.usual)) throw Failure(errno, "load the seccomp filter");
  // A system folder on the way to the host path may be closed to the sandbox.
  if (::chdir(root.start_folder.c_str()) != 0 && ::chdir(kWorkspace) != 0)
    throw Failure(errno, "enter the workspace").blaming_caller();
  std::vector<int> for_claim{root.online_cores.get(), mount_users.get()};
  std::erase(for_claim, -1);
  base::send_packet(launch.built, "+", for_claim);
  return environment_of(kUserName, kHome);
}

/// A native command has no isolation. It gets the caller's own ids, files and network, inside a cgroup.
Environment enter_native(const Launch& launch) {
  const base::Caller& caller = launch.caller;
  take_on_limits(launch);
  if (launch.shared.privileged) base::become_user(caller.uid, caller.gid, caller.groups);
  const base::Fd workspace = open_callers_path(launch.request.workspace.value_or("/"), true);
  if (launch.request.workspace) {
    check_within_grant(launch.grant,
                       base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(workspace.get())), true);
  }
  if (::fchdir(workspace.get()) != 0) throw Failure(errno, "enter the workspace").blaming_caller();
  const passwd* entry = ::getpwuid(caller.uid);
  return entry != nullptr ? environment_of(entry->pw_name, entry->pw_dir)
                          : environment_of(std::to_string(caller.uid), "/");
}

void attach_at(const base::Fd& tree, const std::string& path) {
  check(::mkdir(path.c_str(), 0700), "mkdir", path);
  attach(tree.get(), base::open_at(AT_FDCWD, path, O_PATH | O_NOFOLLOW).get(), path);
}

/// The engine takes paths, and cannot id-map. So the workspace and the scratch folders are opened, mapped and
/// masked here, as for a namespace sandbox, and then attached among the host's mounts in a folder that only
/// root can reach.
void attach_containers_folders(const Launch& launch) {
  make_mounts_private();
  const base::Fd proc = new_file_system("proc", {}, kNoSuid | kNoDev | kNoExec);
  HostTrees trees = clone_host_trees(launch, proc.get(), open_host_trees(launch, proc.get()));
  hold_containers_groups(launch);
  MountShelf shelf(proc.get());
  if (launch.request.staged()) stage_folders(launch, proc.get(), shelf, trees);
  cover_trees(launch, shelf, trees);
  const LayerStack layers = own_layers(launch, shelf, container_user_namespace(proc.get()).get());
  const base::Fd scratch =
      clone_tree(mount_scratch(launch.request, layers, 0, launch.first_host_id + kSandboxId).get(), "", 0);
  check(::setns(launch.shared.host_mounts.get(), CLONE_NEWNS), "return to the host's mounts");
  attach_at(scratch, launch.mount_points.at(0));
  if (trees.workspace) attach_at(trees.workspace->tree, launch.mount_points.at(1));
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

/// The program gets its channel as stdin, and no other descriptor of ours but those that are `kept`.
void exec_program(const base::Fd& program, int channel, const base::Fd& null, std::vector<std::string> argv,
                  Environment environment, const std::vector<int>& kept, const base::Filter& filter = {}) {
  check(::dup2(channel, STDIN_FILENO), "dup2");
  check(::dup2(null.get(), STDOUT_FILENO), "dup2");
  // Until init is ready, whatever it writes goes to the supervisor, to explain its death with.
  check(::dup2(argv[0] == kProgramNames[kInit] ? channel : null.get(), STDERR_FILENO), "dup2");
  check(::close_range(3, ~0U, CLOSE_RANGE_CLOEXEC), "close_range");
  for (const int fd : kept) check(::fcntl(fd, F_SETFD, 0), "pass on a descriptor");
  if (!filter.empty() && !base::load_filter(filter)) throw Failure(errno, "load the seccomp filter");
  check(::fexecve(program.get(), pointers_to(argv).data(), pointers_to(environment).data()), "start",
        argv[0]);
}

void become_init(const Launch& launch) {
  if (launch.shared.privileged) leave_keyring();
  base::Fd init;
  std::string git_folder;
  Environment environment = launch.request.kind == Kind::kNative
                                ? enter_native(launch)
                                : enter_namespace_sandbox(launch, init, git_folder);
  std::vector<std::string> argv = init_options(launch.request);
  argv.insert(argv.begin(), "pinfold-init");
  if (launch.request.ahead && launch.request.has_layers())
    argv.push_back("disk_ceiling=" +
                   std::to_string(std::min(launch.grant.disk_bytes, base::kDiskBytes.most)));
  if (launch.request.other_users && ::geteuid() == 0) argv.push_back("user=" + std::to_string(kSandboxId));
  if (!git_folder.empty()) argv.push_back("git_folder=" + git_folder);
  std::vector<int> kept;
  if (launch.cgroup.pid_counter)
    argv.push_back("pid_counter=" + std::to_string(kept.emplace_back(launch.cgroup.pid_counter.get())));
  exec_program(init ? init : launch.shared.programs[kInit], launch.channel,
               base::open_at(AT_FDCWD, "/dev/null", O_RDWR), std::move(argv), std::move(environment), kept);
}

Failure explained(const Failure& failure, const Launch& launch) {
  const int os_error = failure.os_error();
  const bool barred = os_error == EPERM || os_error == EACCES || os_error == ENOSPC;
  if (launch.request.kind == Kind::kNative || failure.cause() != base::Cause::kHost || !barred)
    return failure;
  return failure.with_remedy(launch.shared.privileged ? kRootRemedy : kUserNamespaceRemedy);
}

}  // namespace

/// It never unwinds into the launcher, whose destructors would destroy other sandboxes' cgroups.
// NOLINTNEXTLINE(bugprone-exception-escape): a child must end, and never unwind into its parent's code.
void in_child(int channel, const std::function<void()>& work) noexcept {
  try {
    check(::setsid(), "setsid");
    ::umask(022);
    work();
    base::send_packet(channel, base::encode(init::Event(init::Ready{})));
    ::_exit(0);
  } catch (const Failure& failure) {
    base::send_packet(channel, base::encode(init::Event(base::Fault{failure.cause(), failure.what()})));
  } catch (const std::exception&) {
    base::send_packet(channel, base::encode(init::Event(base::current_fault())));
  }
  ::_exit(1);
}

void in_child_for(const Launch& launch, const std::function<void(const Launch&)>& work) {
  in_child(launch.channel, [&] {
    try {
      work(launch);
    } catch (const Failure& failure) {
      throw explained(failure, launch);
    }
  });
}

void close_all_but(std::vector<int> kept) {
  std::ranges::sort(kept);
  unsigned first = STDERR_FILENO + 1;
  for (const int fd : kept) {
    const auto number = static_cast<unsigned>(fd);
    if (number > first) check(::close_range(first, number - 1, 0), "close_range");
    first = std::max(first, number + 1);
  }
  check(::close_range(first, ~0U, 0), "close_range");
}

void exec_helper(const Shared& shared, Program program, int channel, std::vector<std::string> arguments,
                 const std::vector<int>& kept, std::vector<std::string> environment,
                 const base::Filter& filter) {
  arguments.insert(arguments.begin(), kProgramNames.at(program));
  exec_program(shared.programs.at(program), channel, shared.null, std::move(arguments),
               std::move(environment), kept, filter);
}

pid_t start_child(const Launch& launch) {
  SubordinateIds ids(launch);
  clone_args how{.exit_signal = SIGCHLD};
  if (launch.request.kind != Kind::kNative)
    how.flags = CLONE_NEWPID | CLONE_NEWNS | (launch.shared.privileged ? 0 : CLONE_NEWUSER);
  long pid = 0;
  if (launch.cgroup.clone_into) {
    how.flags |= CLONE_INTO_CGROUP;
    how.cgroup = static_cast<unsigned>(launch.cgroup.clone_into.get());
    pid = ::syscall(SYS_clone3, &how, sizeof how);
  } else {
    pid = ::syscall(SYS_clone, how.flags | SIGCHLD, 0, 0, 0, 0);  // Containers commonly bar clone3.
  }
  if (pid < 0) throw explained(Failure(errno, "clone the sandbox's first process"), launch);
  ids.map(static_cast<pid_t>(pid));
  if (pid == 0)
    in_child_for(launch, launch.request.kind == Kind::kDocker ? attach_containers_folders : become_init);
  return static_cast<pid_t>(pid);
}

}  // namespace pinfold::launcher
