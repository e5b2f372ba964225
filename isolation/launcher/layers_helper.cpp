#include "isolation/launcher/layers_helper.hpp"

#include <linux/magic.h>
#include <poll.h>
#include <sched.h>
#include <sys/capability.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/filters.hpp"
#include "isolation/launcher/id_map.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/subordinate_ids.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/overlay_marks.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::Failure;
using layers::Arguments;

/// Those that can be id-mapped, and that overlayfs takes as an upper one. ext2 and ext3 have ext4's number.
constexpr std::array<std::uint32_t, 4> kLayerFileSystems{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                                         F2FS_SUPER_MAGIC};

bool is_kernel_before(const char* version) {
  utsname kernel{};
  return ::uname(&kernel) == 0 && ::strverscmp(kernel.release, version) < 0;
}

/// Why this root cannot make id-mapped overlays. Empty if it can.
std::string probe_root() {
  // The kernel gives its first user namespace this inode.
  constexpr ino_t kHostsUserNamespace = 0xEFFF'FFFD;
  struct stat users{};
  if (::prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) != 1 || ::stat("/proc/self/ns/user", &users) != 0 ||
      users.st_ino != kHostsUserNamespace)
    return "a root daemon needs the host's CAP_SYS_ADMIN to keep layers: start it on the host, or as a user";
  if (is_kernel_before("5.19"))
    return "a root daemon needs Linux 5.19 to keep layers: upgrade the kernel, or start the daemon as a user";
  return "";
}

/// 0 unless `file` is a folder.
std::uint64_t mount_of_folder(int file) {
  struct statx status{};
  check(::statx(file, "", AT_EMPTY_PATH, STATX_TYPE | STATX_MNT_ID, &status), "statx");
  return S_ISDIR(status.stx_mode) ? status.stx_mnt_id : 0;
}

layers::FolderMarks answer_for_marks(const base::Packet& packet, std::uint64_t store) {
  constexpr const char* kPrefix = "trusted.overlay.";
  const auto request = base::decode<layers::MarksRequest>(packet.bytes);
  base::codec::require(packet.fds.size() == 1 && mount_of_folder(packet.fds[0].get()) == store);
  if (!request.set) return layers::read_marks(packet.fds[0].get(), kPrefix);
  layers::write_marks(packet.fds[0].get(), kPrefix, *request.set);
  return {};
}

/// Overlay's marks need the host's CAP_SYS_ADMIN, which the helper must not have. This child has nothing
/// else. It can open no file, and reads or sets the marks of a folder only if that is on the store's own
/// mount.
[[noreturn]] void serve_marks(int channel) noexcept try {
  check(::dup2(channel, STDIN_FILENO), "dup2");
  check(::close_range(STDERR_FILENO + 1, ~0U, 0), "close_range");
  check(::prctl(PR_SET_NAME, "pinfold-marks"), "prctl");
  const std::uint64_t store = mount_of_folder(AT_FDCWD);
  keep_capabilities({CAP_SYS_ADMIN});
  if (!base::load_filter(filters::marks())) ::_exit(1);
  for (base::Packet packet;
       (packet = base::receive_packet(STDIN_FILENO)).transfer == base::Transfer::kDone;) {
    layers::MarksReply reply;
    try {
      reply = answer_for_marks(packet, store);
    } catch (const Failure&) {
      reply = base::current_fault();
    }
    base::send_packet(STDIN_FILENO, base::encode(reply));
  }
  ::_exit(0);
} catch (const std::exception&) {
  ::_exit(1);
}

/// Returns the helper's end of the channel.
base::Fd start_marks_child() {
  auto [ours, theirs] = base::make_channel();
  if (check(::fork(), "fork") == 0) serve_marks(theirs.get());
  return std::move(ours);
}

void become_layers_helper(const Shared& shared, int channel, bool to_empty) {
  const Setup& setup = shared.setup;
  const std::string boot = base::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
  std::vector<std::string> words{std::string(Arguments::kBoot) + boot.substr(0, boot.find('\n'))};
  if (setup.min_free_bytes)
    words.push_back(std::string(Arguments::kMinFree) + std::to_string(*setup.min_free_bytes));
  if (setup.temporary_layers) words.emplace_back(Arguments::kTemporary);
  if (to_empty) words.emplace_back(Arguments::kEmpty);

  if (!shared.privileged) become_root_of_own_ids(shared);
  enter_store(setup.layers_dir);
  const base::Fd marks = shared.privileged && !to_empty ? start_marks_child() : base::Fd();
  std::vector<int> kept;
  if (marks) words.push_back(std::string(Arguments::kMarks) + std::to_string(kept.emplace_back(marks.get())));
  // It must read, link and remove any user's files, and give a copy its owner, set-id bits and capabilities.
  keep_capabilities({CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_CHOWN, CAP_FSETID, CAP_SETFCAP},
                    shared.privileged ? std::optional(kLayersId) : std::nullopt);
  exec_helper(shared, kLayers, channel, std::move(words), kept, {}, filters::layers());
}

pid_t fork_helper(const Shared& shared, int channel, bool to_empty) {
  if (shared.setup.layers_dir.empty()) throw Failure(base::Cause::kHost, probe_layers(shared));
  const pid_t pid = check(::fork(), "fork");
  if (pid == 0) in_child(channel, [&] { become_layers_helper(shared, channel, to_empty); });
  return pid;
}

}  // namespace

/// The namespace has the user's subordinate ids if there are any, since
/// a sandbox's other users own files by those. They can be mapped only from outside, so a child stays there
/// to do it, and the launcher need not wait for the programs that it runs.
void become_root_of_own_ids(const Shared& shared) {
  SubordinateIds ids(shared, Ids{0, 0});
  auto [unshared, wait_for_unshared] = base::make_channel();
  const pid_t self = ::getpid();
  const pid_t mapper = ids.exist() ? check(::fork(), "fork") : -1;
  if (mapper == 0) {
    unshared.reset();
    base::receive_packet(wait_for_unshared.get());
    ids.map(self);
    ::_exit(0);
  }
  check(::unshare(CLONE_NEWUSER), "make a user namespace for a helper");
  unshared.reset();
  if (mapper > 0) ::waitpid(mapper, nullptr, 0);
  if (base::read_file(AT_FDCWD, "/proc/self/uid_map").empty())
    base::write_file(AT_FDCWD, "/proc/self/uid_map", IdMap().map(0, shared.uid).text());
  if (base::read_file(AT_FDCWD, "/proc/self/gid_map").empty()) {
    base::write_file(AT_FDCWD, "/proc/self/setgroups", "deny");
    base::write_file(AT_FDCWD, "/proc/self/gid_map", IdMap().map(0, shared.gid).text());
  }
}

void enter_store(const std::string& path, std::uint64_t attributes, int users) {
  check(::unshare(CLONE_NEWNS), "make a mount namespace for a helper");
  make_mounts_private();
  base::Fd store(::open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  // A user may not uncover what lies under a mount in there. The helper enters none.
  if (!store) store = clone_tree(AT_FDCWD, path, 0);
  mount_attr inert{.attr_set = kNoSuid | kNoDev | kNoExec | attributes};
  check(::mount_setattr(store.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &inert, sizeof inert), "mount", path);
  if (users >= 0 && !map_ids(store.get(), users)) throw Failure(errno, "id-map", path);
  attach(store.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
  pivot_into(store.get());
}

std::string probe_layers(const Shared& shared) {
  const std::string& path = shared.setup.layers_dir;
  const std::string remedy =
      ": set PINFOLD_STATE_DIR or --state-dir to a folder on ext4, XFS, Btrfs or F2FS that has room";
  struct statfs disk{};
  if (::statfs(path.c_str(), &disk) != 0)
    return "no folder for layers could be made in the state folder" + remedy;
  const auto type = static_cast<std::uint32_t>(disk.f_type);
  // Before that, tmpfs has no extended attributes for users.
  const bool is_usable_tmpfs = type == TMPFS_MAGIC && !is_kernel_before("6.6");
  if (!is_usable_tmpfs && std::ranges::count(kLayerFileSystems, type) == 0)
    return "the state folder's file system cannot hold an overlay's layers" + remedy;
  if ((disk.f_flags & (ST_RDONLY | ST_NOEXEC)) != 0) {
    return std::string("the state folder is mounted ") +
           ((disk.f_flags & ST_RDONLY) != 0 ? "read-only" : "noexec") +
           ", so it cannot hold a sandbox's files: set PINFOLD_STATE_DIR or --state-dir to one that is not";
  }
  return shared.privileged ? probe_root() : "";
}

pid_t start_layers_helper(const Shared& shared, int channel) { return fork_helper(shared, channel, false); }

void remove_temporary_layers(const Shared& shared) {
  // If the helper needs longer it goes on alone, and a later daemon removes the empty folder.
  constexpr int kLongestWaitMs = 2000;
  const char* const path = shared.setup.layers_dir.c_str();
  if (!shared.setup.temporary_layers || ::rmdir(path) == 0 || errno == ENOENT) return;
  const auto [ours, theirs] = base::make_channel();
  const pid_t helper = fork_helper(shared, theirs.get(), true);
  const base::Fd exited = base::open_pidfd(helper);
  pollfd watched{exited.get(), POLLIN, 0};
  if (::poll(&watched, 1, kLongestWaitMs) == 1) ::waitpid(helper, nullptr, 0);
  ::rmdir(path);
}

}  // namespace pinfold::launcher
