#include "isolation/launcher/survey.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/stored_images.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/private_paths.hpp"

namespace pinfold::launcher {
namespace {

/// An inode's number can be used again, so its birth counts too. A folder's content does not.
void note_file(std::string& notes, int dir, const std::string& path, int flags) {
  struct statx file{};
  if (::statx(dir, path.c_str(), flags | AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID,
              &file) != 0)
    return notes.push_back(static_cast<char>(errno));
  const statx_timestamp time =
      S_ISDIR(file.stx_mode) && (file.stx_mask & STATX_BTIME) != 0 ? file.stx_btime : file.stx_ctime;
  const std::array<std::uint64_t, 8> facts{file.stx_mnt_id,
                                           file.stx_dev_minor,
                                           file.stx_ino,
                                           file.stx_mode,
                                           file.stx_uid,
                                           file.stx_gid,
                                           static_cast<std::uint64_t>(time.tv_sec),
                                           time.tv_nsec};
  notes.append(reinterpret_cast<const char*>(facts.data()), sizeof facts);
}

/// Empty if there is nothing at `path`.
base::Fd note_cached(std::string& notes, const std::string& path, std::uint64_t flags = 0) {
  const open_how how{.flags = O_PATH | O_CLOEXEC | flags, .resolve = RESOLVE_CACHED | RESOLVE_NO_MAGICLINKS};
  // EAGAIN also means that some mount, anywhere, changed during the walk; and sandboxes make many.
  constexpr int kTries = 16;
  long fd = -1;
  for (int tries = 0; fd < 0 && tries < kTries && (tries == 0 || errno == EAGAIN); ++tries)
    fd = ::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how);
  base::Fd file(static_cast<int>(fd));
  if (!file && errno != ENOENT && errno != ENOTDIR)
    throw base::Failure(errno, "look, without waiting, at", path);
  file ? note_file(notes, file.get(), "", AT_EMPTY_PATH) : notes.push_back('-');
  return file;
}

std::string place_of(const base::Fd& file) {
  return base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(file.get()));
}

/// Returns where it leads.
std::string note_callers_path(std::string& notes, const std::string& path) {
  const base::Fd file = note_cached(notes, path);
  if (!file) throw base::Failure(ENOENT, "open", path);
  std::string real = place_of(file);
  notes += real;
  return real;
}

/// A worktree's git folder cannot be found without reading files, which may wait.
void note_git_folder(std::string& notes, const std::string& workspace) {
  const base::Fd dot_git = note_cached(notes, workspace + "/.git", O_NOFOLLOW);
  if (dot_git && S_ISREG(base::status_of(dot_git.get()).st_mode))
    throw base::Failure(EAGAIN, "look, without waiting, for the git folder of", workspace);
}

/// Each step from `folder` down to `path`, and what that leads to.
void note_steps(std::string& notes, const std::string& folder, const std::string& path) {
  for (std::size_t end = folder.size(); end < path.size();) {
    end = path.find('/', end + 1);
    if (!note_cached(notes, path.substr(0, end), O_NOFOLLOW)) return;
  }
  note_cached(notes, path);
}

/// All that a sandbox has read or looked up in its image before a command runs there.
void note_image(std::string& notes, const std::string& image) {
  for (const char* path : {"", "/etc", "/etc/passwd", "/etc/group", "/home", "/var"})
    note_cached(notes, image + path, O_NOFOLLOW);
}

/// The lines of the mount table that lie above or below a folder that is shown.
void note_mounts(std::string& notes, const std::vector<std::string>& mounts,
                 const std::vector<std::string>& shown) {
  for (const std::string& line : mounts) {
    std::string_view point = line;  // id parent device root point ..., with escapes for odd characters
    for (int field = 0; field < 4; ++field) point.remove_prefix(point.find(' ') + 1);
    point = point.substr(0, point.find(' '));
    const auto related = [&](const std::string& folder) {
      return base::is_within(point, folder) || base::is_within(folder, point);
    };
    if (point.find('\\') != std::string_view::npos || std::ranges::any_of(shown, related)) notes += line;
  }
}

void add_hidden_in(const std::string& folder, const Grant& grant, std::vector<std::string>& covered,
                   std::string& notes) {
  for (const std::string& path : anchored(grant, grant.hidden_paths, folder)) {
    if (!base::is_within_any(path, grant.workspaces) && !base::is_within_any(path, grant.writable_paths))
      continue;
    covered.push_back(path);
    // A link that is not shown itself may lead to something that is.
    if (const base::Fd target = note_cached(notes, path)) covered.push_back(place_of(target));
  }
}

}  // namespace

const std::vector<std::string>& Surveyor::mounts() {
  pollfd changed{mount_table_.get(), POLLPRI, 0};
  if (mount_table_ && ::poll(&changed, 1, 0) == 0) return mounts_;
  mount_table_.reset();
  base::Fd table = base::open_at(AT_FDCWD, "/proc/self/mountinfo", O_RDONLY);
  mounts_ = base::split(base::read_all(table.get(), "mountinfo"), '\n');
  mount_table_ = std::move(table);
  return mounts_;
}

bool Surveyor::has_unbindable_mounts() {
  return std::ranges::any_of(
      mounts(), [](const std::string& line) { return line.find(" unbindable ") != std::string::npos; });
}

std::string Surveyor::survey(const Shared& shared, const Create& request, const Grant& grant,
                             const base::Caller& caller) {
  // A spare needs no such look, as its claim searches for them.
  if (!grant.hidden_patterns.empty() && !request.ahead)
    throw base::Failure(EAGAIN, "look, without waiting, for what the patterns hide");
  std::string notes;
  std::vector<std::string> shown;
  std::vector<std::string> writable;
  {
    std::optional<ActingAs> acting;
    if (shared.privileged && caller.uid != 0) acting.emplace(caller);
    if (request.workspace) shown.push_back(note_callers_path(notes, *request.workspace));
    if (request.workspace && request.shows_host_paths()) note_git_folder(notes, shown[0]);
    for (const std::string& path : request.writable_paths) shown.push_back(note_callers_path(notes, path));
    writable = shown;
    for (const std::string& path : request.read_only_paths) shown.push_back(note_callers_path(notes, path));
  }
  std::vector<std::string> covered = shared.setup.hidden_paths;
  std::ranges::copy(anchored(grant, grant.hidden_paths, ""), std::back_inserter(covered));
  for (const std::string& folder : shown) {
    add_hidden_in(folder, grant, covered, notes);
    std::ranges::copy(credentials_in(grant, request, folder), std::back_inserter(covered));
  }
  covered.insert(covered.end(), shown.begin() + (request.workspace ? 1 : 0), shown.end());
  // Nothing ever looks such a path up in a read-only folder, so it would not be in the cache.
  for (const std::string& folder : writable)
    std::ranges::copy(protected_around(grant, folder), std::back_inserter(covered));
  if (request.stored_image) {
    // Its files never change, but it may be removed.
    note_cached(notes, store_path(shared, caller, request.stored_image->shared) + "/" +
                           layout::image_folder(request.stored_image->digest));
  } else if (request.image && request.kind == Kind::kNamespace) {
    note_image(notes, shown.emplace_back(image_path(shared, *request.image)));
  }
  shown.insert(shown.end(), kSystemFolders.begin(), kSystemFolders.end());
  if (masks_sockets(request)) {
    std::vector<std::string> folders = shown;
    folders.push_back(request.workspace.value_or(""));
    for (const std::string& path : sockets_in(request, folders)) note_cached(notes, path);
  }
  for (const std::string& folder : shown) {
    for (const std::string& path : covered) {
      if (base::is_within(path, folder)) note_steps(notes, folder, path);
    }
  }
  // When the host replaces one of these, the kernel takes the sandbox's own off it.
  for (const char* path : {"/etc/passwd", "/etc/group", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"})
    note_file(notes, AT_FDCWD, path, 0);
  note_mounts(notes, mounts(), shown);
  return notes;
}

}  // namespace pinfold::launcher
