#include "isolation/init/proxied_call.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <optional>
#include <string>

#include <climits>

#include "base/files.hpp"
#include "isolation/init/user.hpp"

namespace pinfold::init {
namespace {

std::string read_status(int process, const char* path) {
  const base::Fd file(::openat(process, path, O_RDONLY | O_CLOEXEC));
  std::string status(16 << 10, '\0');
  status.resize(
      static_cast<std::size_t>(std::max<ssize_t>(::read(file.get(), status.data(), status.size()), 0)));
  return status;
}

/// The numbers on one line of /proc/PID/status.
std::vector<unsigned> numbers_in(std::string_view status, const std::string& name, int radix = 10) {
  const std::size_t start = status.find("\n" + name + ":");
  if (start == std::string_view::npos) return {};
  std::string line(status.substr(start + name.size() + 2));
  line.resize(std::min(line.size(), line.find('\n')));
  std::ranges::replace(line, '\t', ' ');
  std::vector<unsigned> numbers;
  for (const std::string& word : base::split(line, ' '))
    std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back(), radix);
  return numbers;
}

base::Fd open_how_at(int dir, const std::string& path, const open_how& how) {
  return base::Fd(static_cast<int>(::syscall(SYS_openat2, dir, path.c_str(), &how, sizeof how)));
}

std::string own_link_to(const base::Fd& file) { return "/proc/self/fd/" + std::to_string(file.get()); }

/// `sed -i` writes to "sed" and six more letters, and renames that.
bool is_seds_copy(const base::Fd& file) {
  std::array<char, PATH_MAX> path{};
  const ssize_t size = ::readlink(own_link_to(file).c_str(), path.data(), path.size());
  const std::string_view whole(path.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  const std::string_view name = whole.substr(whole.rfind('/') + 1);
  return name.starts_with("sed") && name.size() == std::string_view("sedXXXXXX").size();
}

bool is_open(long call) {
#ifdef SYS_open
  if (call == SYS_open) return true;
#endif
  return call == SYS_openat;
}

bool is_chown(long call) {
  return std::ranges::any_of(kChownCalls, [call](const auto& entry) { return entry.first == call; });
}

/// The user who stands for the caller has the same uid and gid, and owns the workspace or at least this file.
bool stands_for_caller(std::uint32_t id, const struct statx& file) {
  struct stat workspace{};
  return id != kUnmapped &&
         (id == file.stx_uid || (::stat("/workspace", &workspace) == 0 && id == workspace.st_uid));
}

/// `os_error` is 0 for success.
void reply_to(int listener, const seccomp_notif& call, int os_error, std::uint32_t flags = 0) {
  seccomp_notif_resp response{.id = call.id, .error = -os_error, .flags = flags};
  ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);  // It fails only if the caller has gone.
}

/// Each step returns 0 or an errno.
class ProxiedCall {
 public:
  ProxiedCall(int listener, const seccomp_notif& call) : listener_(listener), call_(call) {}

  /// False if the caller has gone, or has made itself non-dumpable.
  bool attach() {
    process_ = base::Fd(::open(("/proc/" + std::to_string(call_.pid)).c_str(), O_PATH | O_CLOEXEC));
    // Only now is it certain that the pid has not passed to another process.
    if (!process_ || ::ioctl(listener_, SECCOMP_IOCTL_NOTIF_ID_VALID, &call_.id) != 0 || !take_ids())
      return false;
    memory_ = base::Fd(::openat(process_.get(), "mem", O_RDONLY | O_CLOEXEC));
    return static_cast<bool>(memory_);
  }

  int change_mode(const OwnMounts& own, Refusals& refusals) {
    const bool takes_folder = call_.data.nr == SYS_fchmodat || call_.data.nr == kFchmodat2;
    const int flags = call_.data.nr == kFchmodat2 ? number(3) : 0;
    if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) return EINVAL;
    std::string path;
    if (call_.data.nr != SYS_fchmod && !read_path(takes_folder ? 1 : 0, path)) return errno;
    const base::Fd file = call_.data.nr == SYS_fchmod
                              ? callers_file(number(0))
                              : find(takes_folder ? number(0) : AT_FDCWD, path, flags);
    struct statx status{};
    if (!file || ::statx(file.get(), "", AT_EMPTY_PATH, STATX_TYPE | STATX_MNT_ID, &status) != 0)
      return errno;
    if (S_ISLNK(status.stx_mode)) return EOPNOTSUPP;
    if (!S_ISDIR(status.stx_mode) && std::ranges::count(own, status.stx_mnt_id) == 0) {
      ++refusals.set_id;
      return EPERM;
    }
    return ::chmod(own_link_to(file).c_str(), static_cast<mode_t>(number(takes_folder ? 2 : 1))) == 0 ? 0
                                                                                                      : errno;
  }

  /// If it succeeds, the caller has been answered.
  int open_file() {
    open_how asked{};
    std::string path;
    if (call_.data.args[3] < sizeof asked) return EINVAL;
    if (call_.data.args[3] > sizeof asked) return E2BIG;
    if (read_memory(2, &asked, sizeof asked) != sizeof asked) return EFAULT;
    if (!read_path(1, path)) return errno;
    if ((asked.mode & (S_ISUID | S_ISGID)) != 0) return EPERM;
    const bool needs_folder = !path.starts_with('/') || (asked.resolve & RESOLVE_IN_ROOT) != 0;
    const base::Fd folder = needs_folder ? callers_file(number(0)) : base::Fd();
    if (needs_folder && !folder) return errno;

    // Here /proc/self is init. So whatever leads into /proc gets ENOSYS, on which programs use openat.
    const open_how how{asked.flags | O_CLOEXEC | ((asked.flags & O_PATH) != 0 ? 0 : O_NOCTTY),
                       asked.mode & ~umask_, asked.resolve | RESOLVE_NO_MAGICLINKS};
    base::Fd file = open_how_at(needs_folder ? folder.get() : AT_FDCWD, path, how);
    const bool own_bar = (asked.resolve & (RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS)) == 0 &&
                         (asked.flags & O_NOFOLLOW) == 0;
    if (!file) return errno == ELOOP && own_bar ? ENOSYS : errno;
    struct statfs system{};
    if (::fstatfs(file.get(), &system) != 0 || system.f_type == PROC_SUPER_MAGIC) return ENOSYS;
    if (hand_over(file, asked.flags)) return 0;
    if (errno != EBADF) return errno;
    // The kernel hands over no O_PATH descriptor. One for reading does the same work.
    struct stat status{};
    if (::fstat(file.get(), &status) != 0 || (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)))
      return ENOSYS;
    file = base::Fd(::open(own_link_to(file).c_str(), O_RDONLY | O_CLOEXEC));
    return file && hand_over(file, asked.flags) ? 0 : ENOSYS;
  }

  /// Does an open whose mode has a set-id bit, as some package managers make. If it succeeds, the caller has
  /// been answered. A command that may not write has a filter that keeps this call from coming here.
  int create_file(const OwnMounts& own) {
    const std::size_t first = call_.data.nr == SYS_openat ? 1 : 0;
    std::string path;
    if (!read_path(first, path)) return errno;
    const std::size_t name = path.rfind('/') + 1;
    const base::Fd folder = find(first == 1 ? number(0) : AT_FDCWD, path.substr(0, name) + ".", 0);
    struct statx status{};
    if (!folder || ::statx(folder.get(), "", AT_EMPTY_PATH, STATX_MNT_ID, &status) != 0) return errno;
    if (std::ranges::count(own, status.stx_mnt_id) == 0) return EPERM;
    const auto flags = static_cast<unsigned>(number(first + 1));
    const base::Fd file =
        open_how_at(folder.get(), path.substr(name),
                    {flags | O_CLOEXEC | O_NOCTTY, call_.data.args[first + 2] & ALLPERMS & ~umask_,
                     RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS});
    if (!file) return errno == EXDEV ? EPERM : errno;
    return hand_over(file, flags) ? 0 : errno;
  }

  /// Returns nothing unless the file is one of the host's, which are to stay the caller's. The kernel would
  /// say EOVERFLOW, on which cp and tar fail: they expect EPERM, or as root success.
  std::optional<int> change_owner(const OwnMounts& own, Refusals& refusals) {
    const base::Fd file = file_to_chown();
    struct statx old{};
    if (!file || ::statx(file.get(), "", AT_EMPTY_PATH, STATX_UID | STATX_GID | STATX_MNT_ID, &old) != 0 ||
        std::ranges::count(own, old.stx_mnt_id) > 0)
      return std::nullopt;
    const std::size_t first = call_.data.nr == SYS_fchownat ? 2 : 1;
    const auto uid = static_cast<uid_t>(number(first));
    const auto gid = static_cast<gid_t>(number(first + 1));
    const bool is_member = std::ranges::count(own_groups(), gid) > 0;
    const bool is_root = ::setfsuid(~0U) == 0;
    const bool keeps_uid = is_root && !stands_for_caller(uid, old);
    const bool keeps_gid = is_root && !stands_for_caller(gid, old) && (!is_member || gid == kUnmapped);
    const int os_error =
        ::fchownat(file.get(), "", keeps_uid ? ~0U : uid, keeps_gid ? ~0U : gid, AT_EMPTY_PATH) == 0 ? 0
                                                                                                     : errno;
    // A copy of another user's file would lose its group on the host too, unless that is one of the caller's.
    // An edit is worth a word even so.
    const bool is_callers = uid == old.stx_uid || is_seds_copy(file) || (gid == kUnmapped && is_member);
    if ((keeps_gid || os_error != 0) && is_callers && gid != old.stx_gid && gid != ~0U) ++refusals.groups;
    return os_error == EOVERFLOW ? EPERM : os_error;
  }

 private:
  [[nodiscard]] int number(std::size_t argument) const { return static_cast<int>(call_.data.args[argument]); }

  bool take_ids() {
    status_ = read_status(process_.get(), "status");
    const auto masks = numbers_in(status_, "Umask", 8);
    const auto uids = numbers_in(status_, "Uid");  // The last of the four is the one for files.
    const auto gids = numbers_in(status_, "Gid");
    const auto groups = numbers_in(status_, "Groups");
    if (masks.empty() || uids.empty() || gids.empty()) return false;
    umask_ = masks[0];
    // Only an init that is the sandbox's root has commands with other ids. Its own groups may be unmapped,
    // and then cannot be set again.
    if (::geteuid() == 0 && groups != own_groups() &&
        ::syscall(SYS_setgroups, groups.size(), groups.data()) != 0)
      return false;
    ::setfsgid(gids.back());
    ::setfsuid(uids.back());
    return static_cast<gid_t>(::setfsgid(~0U)) == gids.back() &&
           static_cast<uid_t>(::setfsuid(~0U)) == uids.back();
  }

  std::size_t read_memory(std::size_t argument, void* into, std::size_t most) const {
    const ssize_t count = ::pread(memory_.get(), into, most, static_cast<off_t>(call_.data.args[argument]));
    return static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }

  /// False, with errno.
  bool read_path(std::size_t argument, std::string& path) const {
    path.resize(PATH_MAX);
    path.resize(read_memory(argument, path.data(), path.size()));
    errno = path.size() == PATH_MAX ? ENAMETOOLONG : EFAULT;
    const std::size_t end = path.find('\0');
    if (end != std::string::npos) path.resize(end);
    return end != std::string::npos;
  }

  [[nodiscard]] base::Fd callers_file(int fd) const {
    const std::string name = fd == AT_FDCWD ? "cwd" : "fd/" + std::to_string(fd);
    base::Fd file(::openat(process_.get(), name.c_str(), O_PATH | O_CLOEXEC));
    if (!file && errno == ENOENT) errno = EBADF;
    return file;
  }

  [[nodiscard]] base::Fd find(int dir, const std::string& path, int flags) const {
    if (path.empty() && (flags & AT_EMPTY_PATH) != 0) return callers_file(dir);
    // This is how the C library changes a mode without following a link.
    constexpr std::string_view kOwnFiles = "/proc/self/fd/";
    if (path.starts_with(kOwnFiles)) {
      int fd = -1;
      const char* const end = path.data() + path.size();
      if (std::from_chars(path.data() + kOwnFiles.size(), end, fd).ptr == end && fd >= 0)
        return callers_file(fd);
    }
    const base::Fd folder = path.starts_with('/') ? base::Fd() : callers_file(dir);
    if (!path.starts_with('/') && !folder) return {};
    const unsigned follow = (flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0;
    return open_how_at(folder ? folder.get() : AT_FDCWD, path,
                       {O_PATH | O_CLOEXEC | follow, 0, RESOLVE_NO_MAGICLINKS});
  }

  [[nodiscard]] base::Fd file_to_chown() const {
    if (call_.data.nr == SYS_fchown) return callers_file(number(0));
    const bool takes_folder = call_.data.nr == SYS_fchownat;
    int flags = takes_folder ? number(4) : 0;
#ifdef SYS_lchown
    if (call_.data.nr == SYS_lchown) flags = AT_SYMLINK_NOFOLLOW;
#endif
    std::string path;
    if (!read_path(takes_folder ? 1 : 0, path)) return {};
    return find(takes_folder ? number(0) : AT_FDCWD, path, flags);
  }

  [[nodiscard]] bool hand_over(const base::Fd& file, std::uint64_t flags) const {
    const seccomp_notif_addfd add{.id = call_.id,
                                  .flags = SECCOMP_ADDFD_FLAG_SEND,
                                  .srcfd = static_cast<std::uint32_t>(file.get()),
                                  .newfd_flags = static_cast<std::uint32_t>(flags & O_CLOEXEC)};
    return ::ioctl(listener_, SECCOMP_IOCTL_NOTIF_ADDFD, &add) >= 0;
  }

  int listener_;
  const seccomp_notif& call_;
  base::Fd process_;
  base::Fd memory_;
  std::string status_;
  std::uint64_t umask_ = 0;
};

}  // namespace

OwnMounts find_own_mounts() {
  OwnMounts ids;
  for (const char* path : {"/", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox"}) {
    // Not through a link, which an image could aim at the workspace.
    base::Fd folder = open_how_at(AT_FDCWD, path, {O_PATH | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS});
    struct statx status{};
    if (folder && ::statx(folder.get(), "", AT_EMPTY_PATH, STATX_MNT_ID, &status) == 0 &&
        (status.stx_mask & STATX_MNT_ID) != 0) {
      ids.push_back(status.stx_mnt_id);
      // It stays open, or the id could pass to a host's folder that is mounted later.
      (void)folder.release();
    }
  }
  return ids;
}

void do_for_caller(int listener, const seccomp_notif& call, const OwnMounts& own, Refusals& refusals) {
  ProxiedCall proxied(listener, call);
  const bool openat2 = call.data.nr == SYS_openat2;
  if (!proxied.attach()) return give_up(listener, call, openat2 ? ENOSYS : EPERM);
  if (is_chown(call.data.nr)) {
    const std::optional<int> os_error = proxied.change_owner(own, refusals);
    return os_error ? reply_to(listener, call, *os_error) : give_up(listener, call, EPERM);
  }
  if (!openat2 && !is_open(call.data.nr)) return reply_to(listener, call, proxied.change_mode(own, refusals));
  const int os_error = openat2 ? proxied.open_file() : proxied.create_file(own);
  if (os_error != 0) reply_to(listener, call, os_error);
}

void give_up(int listener, const seccomp_notif& call, int os_error) {
  if (is_chown(call.data.nr)) return reply_to(listener, call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
  reply_to(listener, call, os_error);
}

}  // namespace pinfold::init
