#include "isolation/images/pack.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/files.hpp"
#include "isolation/layer_layout.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::images {
namespace {

/// Each sandbox has its own of these, and they may hold the host's addresses. The image's stay as they are.
constexpr std::array<std::string_view, 6> kNotSaved{"/dev",          "/proc",      "/sys",
                                                    "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"};

bool is_same_time(const timespec& one, const timespec& other) {
  return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

class Packer {
 public:
  Packer(const Views& views, const Owners& owners, Writer& writer)
      : views_(views), owners_(owners), writer_(writer) {}

  /// `old` is what the image has at `path`.
  void pack_folder(int folder, const std::string& path, const Node* old) {
    if (std::cmp_greater_equal(std::ranges::count(path, '/'), kMaxDepth))
      refuse("the sandbox's folders are nested too deeply at " + shown(path));
    await_input(-1, 0);
    const Attributes now = attributes_of(base::status_of(folder), folder);
    if (old != nullptr && old->file) old = nullptr;
    if (old == nullptr || !is_unchanged(now, old->attributes)) add({path + "/", now});
    std::vector<std::string> names = base::list_folder(folder);
    std::ranges::sort(names);
    for (const auto& [name, child] : (old != nullptr ? *old : nothing_).children) {
      if (!std::ranges::binary_search(names, name) && is_saved(std::string(path).append("/").append(name)))
        add({std::string(path).append("/.wh.").append(name), {.mode = S_IFREG}});
    }
    for (const std::string& name : names)
      pack(folder, name, std::string(path).append("/").append(name),
           old != nullptr ? old->child(name) : nullptr);
  }

  /// For a layer of the store, where a device stands for a file that was removed.
  void pack_stored(int folder, const std::string& path) {
    await_input(-1, 0);
    add({path + "/", attributes_of(base::status_of(folder), folder)});
    std::vector<std::string> names = base::list_folder(folder);
    std::ranges::sort(names);
    for (const std::string& name : names) {
      struct stat status{};
      base::check(::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat", shown(name));
      const std::string below =
          std::string(path).append(S_ISCHR(status.st_mode) ? "/.wh." : "/").append(name);
      if (S_ISCHR(status.st_mode)) {
        add({below, {.mode = S_IFREG}});
      } else if (S_ISDIR(status.st_mode)) {
        pack_stored(layers::open_folder(folder, name).get(), below);
      } else {
        pack_file(folder, name, below, status);
      }
    }
  }

 private:
  static bool is_saved(std::string_view path) { return std::ranges::count(kNotSaved, path) == 0; }

  static bool is_unchanged(const Attributes& now, const Attributes& old) {
    return now.mode == old.mode && now.uid == old.uid && now.gid == old.gid && now.extended == old.extended &&
           is_same_time(now.modified, old.modified);
  }

  /// Empty unless the sandbox had a scratch folder there.
  [[nodiscard]] base::Fd scratch_folder_at(const std::string& path) const {
    const auto* const found = std::ranges::find(layout::kScratchFolders, path, &layout::ScratchFolder::path);
    return found != layout::kScratchFolders.end() ? layers::find_folder(views_.scratch, found->name)
                                                  : base::Fd();
  }

  void pack(int folder, const std::string& name, const std::string& path, const Node* old) {
    if (!is_saved(path)) return;
    if (name.starts_with(".wh.")) refuse("an image cannot hold " + shown(path) + ": rename it");
    if (const base::Fd scratch = scratch_folder_at(path)) return pack_folder(scratch.get(), path, old);
    struct stat status{};
    base::check(::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat", shown(path));
    if (S_ISDIR(status.st_mode)) return pack_folder(layers::open_folder(folder, name).get(), path, old);
    // A command cannot set the change time, and any change makes a copy that has a new one.
    if (old != nullptr && old->file && old->file->inode == status.st_ino &&
        is_same_time(old->file->changed, status.st_ctim))
      return;
    pack_file(folder, name, path, status);
  }

  /// A socket is written as a device, which unpacking leaves out.
  void pack_file(int folder, const std::string& name, const std::string& path, struct stat status) {
    if (S_ISSOCK(status.st_mode)) status.st_mode = S_IFCHR;
    if (status.st_nlink > 1) {
      const auto [first, is_new] = linked_.emplace(std::pair(status.st_dev, status.st_ino), path);
      if (!is_new) return add({path, attributes_of(status, -1), 0, first->second, true});
    }
    if (!S_ISREG(status.st_mode))
      return add(
          {path, attributes_of(status, -1), 0, S_ISLNK(status.st_mode) ? base::read_link(folder, name) : ""});
    const base::Fd file = base::open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    const auto size = static_cast<std::uint64_t>(status.st_size);
    add({path, attributes_of(status, file.get()), size}, file.get());
  }

  void add(Entry entry, int file = -1) {
    entry.path.insert(0, ".");
    entry.attributes.uid = Owners::from_disk(entry.attributes.uid, owners_.uid);
    entry.attributes.gid = Owners::from_disk(entry.attributes.gid, owners_.gid);
    writer_.add(std::move(entry), file);
  }

  const Views& views_;
  const Owners& owners_;
  Writer& writer_;
  const Node nothing_;
  /// The first path of each file that has several.
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
};

}  // namespace

Spool pack_changes(const Views& views, const Tree& image, const Owners& owners, Allowance allowance) {
  Spool spool;
  Writer writer([&](std::string_view bytes) { spool.append(bytes, allowance); });
  Packer(views, owners, writer).pack_folder(layers::open_folder(views.root, ".").get(), "", image.root.get());
  writer.finish();
  return spool;
}

Spool pack_layer(int files, const Owners& owners, Allowance& allowance) {
  Spool spool;
  Writer writer([&](std::string_view bytes) { spool.append(bytes, allowance); });
  const Views none;
  Packer(none, owners, writer).pack_stored(files, "");
  writer.finish();
  return spool;
}

}  // namespace pinfold::images
