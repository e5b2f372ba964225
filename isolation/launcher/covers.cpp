#include "isolation/launcher/covers.hpp"

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

constexpr int kMaxPinned = 2048;

}  // namespace

Covers::Covers(const base::Fd& root, std::vector<Hidden> hidden, Stage stage, bool running)
    : root_(root), hidden_(std::move(hidden)), stage_(std::move(stage)), running_(running) {}

void Covers::hide_within(const std::string& real_path, const std::string& path, bool staged) {
  for (const Hidden& hidden : hidden_) {
    if (!base::is_within(hidden.real_path, real_path)) continue;
    try {
      mask(hidden, path, hidden.real_path.substr(real_path.size()), staged);
    } catch (const base::Failure& failure) {
      if (failure.os_error() != ENOENT || !(running_ || staged || hidden.fleeting)) throw;
    }
  }
}

void Covers::replace(const std::string& path, const std::string& content) {
  const base::Fd file = find_under(root_.get(), path);
  if (file && !(running_ && is_mount_point(file.get())))
    attach(stage_(S_IFREG, content).get(), file.get(), path);
}

void Covers::protect_within(const HostTrees& trees, const std::string& real_path, const std::string& path) {
  const Grant& grant = trees.grant;
  const auto from_above = anchored(grant, grant.protected_paths, parent_of(real_path));
  for (const std::string& wanted : protected_around(grant, real_path)) {
    if (!base::is_within(wanted, real_path)) continue;
    // If it starts above the folder, then the folder is as much of it as exists.
    if (!protect_nearest(path, wanted.substr(real_path.size())) && std::ranges::count(from_above, wanted) > 0)
      protect(path, "");
  }
  for (const HostTree& inner : trees.read_only) {
    if (base::is_within(inner.real_path, real_path)) protect(path, inner.real_path.substr(real_path.size()));
  }
}

/// It never takes off a mask, which is no part of the overlay. What a service writes before the next cover is
/// on stays in the view, as no change set takes a covered path.
void Covers::uncover_file(const std::string& path, const std::string& rest) {
  const auto is_cover = [](const base::Fd& file) {
    return file && S_ISREG(base::status_of(file.get()).st_mode) && is_mount_point(file.get()) &&
           is_on_overlay(file.get());
  };
  const base::Fd folder = open_under(root_.get(), parent_of(path + rest));
  const std::string name = name_of(rest);
  if (rest.empty() || !is_on_overlay(folder.get()) || !is_cover(find_under(folder.get(), name))) return;
  base::check(::fchdir(folder.get()), "fchdir");
  while (is_cover(find_under(folder.get(), name)))
    base::check(::umount2(name.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW), "renew the cover of", rest);
  forget_names(open_under(root_.get(), path).get());
}

void Covers::protect(const std::string& path, const std::string& rest) try {
  if (renews_files_) uncover_file(path, rest);
  const base::Fd target = open_pinned(path, rest);
  if (running_ && is_read_only(target.get())) return;
  attach(copy_for_cover(target.get(), kReadOnly).get(), target.get(), rest);
} catch (const base::Failure& failure) {
  if (failure.os_error() != ENOENT || !running_) throw;
}

/// Protects as much of `wanted` as exists, so that the rest cannot be made: all of .git if it has no hooks,
/// or is a worktree's file. If none of it does, nothing is: a mount point would stay in the workspace.
bool Covers::protect_nearest(const std::string& path, const std::string& wanted) {
  std::string rest;
  for (const std::string& name : base::split(wanted, '/')) {
    const base::Fd found = find_under(root_.get(), std::string(path).append(rest).append("/").append(name));
    if (!found) break;
    rest.append("/").append(name);
    const mode_t mode = base::status_of(found.get()).st_mode;
    if (S_ISLNK(mode))
      throw base::Failure(base::Cause::kDenied, "the policy protects " + wanted +
                                                    " in the workspace, which cannot be done through a link");
    if (!S_ISDIR(mode)) break;
  }
  if (!rest.empty()) protect(path, rest);
  return !rest.empty();
}

base::Fd Covers::open_pinned(std::string path, const std::string& rest) {
  const std::string whole = path + rest;
  for (const std::string& name : base::split(parent_of(rest), '/')) {
    path.append("/").append(name);
    const base::Fd folder = open_under(root_.get(), path);
    if (is_mount_point(folder.get())) continue;  // Pinning it again would copy every mount below it.
    if (++pinned_ > kMaxPinned) throw base::Failure(base::Cause::kInvalid, "the paths to cover lie too deep");
    attach(copy_for_cover(folder.get(), 0).get(), folder.get(), path);
  }
  return open_under(root_.get(), whole);
}

void Covers::mask(const Hidden& hidden, const std::string& path, const std::string& rest, bool staged) {
  // A process that is in a folder from before that was pinned does not see what is mounted through the pin.
  // So in a running sandbox the mask goes on first, and each pin then copies it.
  const base::Fd target = running_ ? open_under(root_.get(), path + rest) : open_pinned(path, rest);
  const struct stat found = base::status_of(target.get());
  // In a staged view files have other numbers than on the host.
  if (staged ? !is_on_overlay(target.get()) : found.st_dev != hidden.device || found.st_ino != hidden.inode) {
    if (running_ && is_mount_point(target.get())) return;  // That mount is its mask.
    if (!running_ && !hidden.fleeting)
      throw base::Failure(base::Cause::kHost, hidden.real_path + " moved while the sandbox was being built");
  }
  const base::Fd blank = S_ISDIR(found.st_mode)
                             ? new_file_system("tmpfs", {{"mode", "555"}}, kReadOnly | kNoSuid | kNoDev)
                             : stage_(hidden.fleeting && S_ISSOCK(found.st_mode) ? S_IFSOCK : S_IFREG, "");
  attach(blank.get(), target.get(), path);
  if (running_) open_pinned(path, rest);
}

base::Fd stage_file(const Launch& launch, int dir, const std::string& name, mode_t type,
                    const std::string& content) {
  base::check(::mknodat(dir, name.c_str(), type | 0644, 0), "make", name);
  if (!content.empty()) base::write_file(dir, name, content);
  give_to(launch, {0, 0}, dir, name);
  return clone_tree(dir, name, kReadOnly);
}

base::Fd stage_apart(const Launch& launch, int sandbox, mode_t type, const std::string& content) {
  copy_mounts();
  const base::Fd folder = new_file_system("tmpfs", {}, kNoSuid | kNoDev);
  attach(folder.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
  base::Fd file = stage_file(launch, folder.get(), "staged", type, content);
  base::check(::setns(sandbox, CLONE_NEWNS), "return to the sandbox's mounts");
  return file;
}

}  // namespace pinfold::launcher
