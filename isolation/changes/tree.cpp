#include "isolation/changes/tree.hpp"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/files.hpp"
#include "isolation/changes/node.hpp"

namespace pinfold::changes {
namespace {

/// Returns false at the folder's end.
bool read_names(int folder, std::size_t bytes, std::vector<Name>& names, const std::string& path) {
  alignas(dirent64) static std::array<char, 32 << 10> buffer;
  const ssize_t size =
      base::check(::getdents64(folder, buffer.data(), std::min(bytes, buffer.size())), "list", path);
  for (ssize_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
    const std::string_view name = static_cast<const char*>(entry->d_name);
    if (name != "." && name != "..") names.push_back({std::string(name), entry->d_ino});
    at += entry->d_reclen;
  }
  return size > 0;
}

base::Fd open_to_list(int folder, const std::string& path) {
  return base::Fd(base::check(::openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), "list", path));
}

}  // namespace

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

const Setup::Folder* root_of(const Setup& setup, std::string_view path) {
  const Setup::Folder* found = nullptr;
  for (const Setup::Folder& root : setup.folders) {
    if (!base::is_within(path, root.real_path)) continue;
    if (found == nullptr || root.real_path.size() > found->real_path.size()) found = &root;
  }
  return found;
}

base::Fd open_folder(int top, const Setup::Folder& root, const std::string& path) {
  const std::string relative = path == root.real_path ? "." : path.substr(root.real_path.size() + 1);
  const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                     .mode = 0,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  base::Fd folder(static_cast<int>(::syscall(SYS_openat2, top, relative.c_str(), &how, sizeof how)));
  if (!folder && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
    throw base::Failure(errno, "open", path);
  return folder;
}

base::Fd Tree::folder(const std::string& path) const {
  const Setup::Folder* root = root_of(setup_, path);
  if (root == nullptr)
    throw base::Failure(base::Cause::kDenied, path + " is not in a folder that may be written");
  return open_folder(root->*top_, *root, path);
}

Spot Tree::spot(const std::string& path) {
  std::string name = name_of(path);
  if (name.empty() || name == "." || name == "..") throw base::Failure(EINVAL, "look up", path);
  if (std::string parent = parent_of(path); parent != parent_path_) {
    parent_ = folder(parent);
    parent_path_ = std::move(parent);
  }
  return {parent_.get(), std::move(name), path};
}

void Tree::remove(const std::string& path) {
  std::vector<std::string> folders;
  const auto remove_or_queue = [&](const std::string& next) {
    const Spot at = spot(next);
    const Version found = examine(at).version;
    if (found.is_folder()) {
      if ((found.mode & S_IRWXU) != S_IRWXU) set_folder_mode(at, found.mode | S_IRWXU);
      folders.push_back(next);
    } else if (found.exists()) {
      base::check(::unlinkat(at.folder, at.name.c_str(), 0), "remove", next);
    }
  };
  remove_or_queue(path);
  for (std::size_t listed = 0; listed < folders.size();) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the list grows below.
    const std::string next = folders[listed++];
    for (const Name& child : list_names(folder(next).get(), next))
      remove_or_queue(first_below(next) + child.name);
  }
  for (; !folders.empty(); folders.pop_back()) {
    const Spot at = spot(folders.back());
    base::check(::unlinkat(at.folder, at.name.c_str(), AT_REMOVEDIR), "remove", at.path);
  }
}

std::vector<Name> list_names(int folder, const std::string& path) {
  std::vector<Name> names;
  if (folder < 0) return names;
  const base::Fd open = open_to_list(folder, path);
  while (read_names(open.get(), SIZE_MAX, names, path)) {
  }
  std::ranges::sort(names, {}, &Name::name);
  return names;
}

std::vector<Name> some_names(int folder, const std::string& path) {
  std::vector<Name> names;
  read_names(open_to_list(folder, path).get(), 512, names, path);
  return names;
}

bool concerns_one_path(const base::Failure& failure) {
  constexpr std::array kErrors{EACCES, EAGAIN,  EBUSY,     EINVAL, ELOOP,   ENAMETOOLONG, ENOENT,
                               ENOKEY, ENOTDIR, EOVERFLOW, EPERM,  EREMOTE, ESTALE,       EXDEV};
  return std::ranges::find(kErrors, failure.os_error()) != kErrors.end();
}

}  // namespace pinfold::changes
