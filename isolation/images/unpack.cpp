#include "isolation/images/unpack.hpp"

#include <linux/openat2.h>
#include <sys/xattr.h>

#include <array>
#include <cstdio>

#include <climits>

#include "base/files.hpp"
#include "isolation/disk_room.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::images {
namespace {

using base::check;

constexpr const char* kNumbered = "numbered";
constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueName = ".wh..wh..opq";

/// A name in the archive, as the folder that it is in and its last part. That is empty for the root.
std::pair<std::string, std::string> split_entry_path(const std::string& text) {
  if (text.size() >= PATH_MAX) refuse("the image has a path that is too long: " + shown(text));
  Path path;
  for (std::string& name : base::split(text, '/')) {
    if (name.size() > NAME_MAX + (name.starts_with(kWhiteoutPrefix) ? kWhiteoutPrefix.size() : 0))
      refuse("the image has a name that is too long: " + shown(text));
    if (name == "..") {
      if (path.empty()) refuse("the image has a path that leads out of it: " + shown(text));
      path.pop_back();
    } else if (name != ".") {
      path.push_back(std::move(name));
    }
  }
  if (path.empty()) return {};
  std::string last = std::move(path.back());
  path.pop_back();
  return {path_text(path), std::move(last)};
}

bool is_device(mode_t mode) { return !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode); }

void set_attributes(int file, const Attributes& attributes, Allowance& allowance) {
  for (const auto& [name, value] : attributes.extended) allowance.take(meter::kLeastFileBytes + value.size());
  // A change of owner clears set-id bits, so it comes first.
  check(::fchown(file, static_cast<uid_t>(attributes.uid), static_cast<gid_t>(attributes.gid)),
        "set an owner");
  for (const auto& [name, value] : attributes.extended)
    check(::fsetxattr(file, name.c_str(), value.data(), value.size(), 0), "set the attribute", shown(name));
  check(::fchmod(file, attributes.mode & ALLPERMS), "set a mode");
  check(::futimens(file, std::array{attributes.modified, attributes.modified}.data()), "set a time");
}

void make_special(int draft, const char* path, const Entry& entry) {
  const Attributes& attributes = entry.attributes;
  const bool is_link = S_ISLNK(attributes.mode);
  if ((is_link ? ::symlinkat(entry.target.c_str(), draft, path) : ::mknodat(draft, path, S_IFIFO, 0)) != 0)
    throw base::Failure(errno, "make", shown(entry.path));
  check(::fchownat(draft, path, static_cast<uid_t>(attributes.uid), static_cast<gid_t>(attributes.gid),
                   AT_SYMLINK_NOFOLLOW),
        "set an owner");
  if (!is_link) check(::fchmodat(draft, path, attributes.mode & ALLPERMS, 0), "set a mode");
  check(::utimensat(draft, path, std::array{attributes.modified, attributes.modified}.data(),
                    AT_SYMLINK_NOFOLLOW),
        "set a time");
}

std::uint64_t blocks_for(std::uint64_t bytes) {
  return (bytes + meter::kLeastFileBytes - 1) / meter::kLeastFileBytes;
}

}  // namespace

Unpacker::Unpacker(Tree& tree, int draft, const Owners& owners, Allowance& allowance)
    : tree_(tree),
      draft_(draft),
      owners_(owners),
      allowance_(allowance),
      layer_(tree.layers.size()),
      below_(tree.root) {
  for (const char* name : {kNumbered, "files"}) check(::mkdirat(draft, name, 0700), "make a layer");
  tree.root = std::make_shared<Node>(*below_);
  tree.root->layer = layer_;
  if (layer_ == 0) tree.root->attributes = usual_folder();
}

Attributes Unpacker::usual_folder() const {
  return {.uid = owners_.to_disk(0, owners_.uid), .gid = owners_.to_disk(0, owners_.gid)};
}

void Unpacker::take_over(std::shared_ptr<Node>& node) const {
  if (node->layer == layer_) return;
  node = std::make_shared<Node>(*node);
  node->layer = layer_;
  node->has_entry = false;
}

Node& Unpacker::edit(const Path& path, bool for_entry) {
  Node* folder = tree_.root.get();
  for (const std::string& name : path) {
    std::shared_ptr<Node>& next = folder->children[name];
    if (!next || next->layer != layer_) allowance_.take(meter::kLeastFileBytes);
    if (!next) next = std::make_shared<Node>(Node{.attributes = usual_folder(), .layer = layer_});
    if (next->file) refuse("the image uses a file as a folder on the way to " + shown(path_text(path)));
    take_over(next);
    next->has_entry = next->has_entry || for_entry;
    folder = next.get();
  }
  return *folder;
}

void Unpacker::add_folder(std::string_view path) { edit(tree_.resolve(path), true); }

void Unpacker::add(Entry entry, Reader& content) {
  Attributes& attributes = entry.attributes;
  attributes.uid = owners_.to_disk(attributes.uid, owners_.uid);
  attributes.gid = owners_.to_disk(attributes.gid, owners_.gid);
  allowance_.take(meter::kLeastFileBytes);
  const bool is_folder = S_ISDIR(attributes.mode) && !entry.is_hard_link;
  const auto [folder_text, name] = split_entry_path(entry.path);
  if (name.empty()) {
    if (!is_folder) refuse("the image's root is not a folder");
    tree_.root->attributes = std::move(attributes);
    return;
  }
  const Path folder = tree_.resolve(folder_text);
  if (name.starts_with(kWhiteoutPrefix)) return apply_whiteout(folder, name);

  std::shared_ptr<File> file;
  if (entry.is_hard_link) {
    file = find_link_target(entry);
  } else if (!is_folder) {
    file = make_file(entry, [&content](std::uint64_t* offset) { return content.read(offset); });
  }
  std::shared_ptr<Node>& node = edit(folder, true).children[name];
  if (!node || node->file || file)
    node = std::make_shared<Node>(Node{.file = std::move(file), .layer = layer_});
  take_over(node);
  node->has_entry = true;
  if (is_folder) node->attributes = std::move(attributes);
}

void Unpacker::apply_whiteout(const Path& folder, const std::string& name) {
  const Node* const found = tree_.find(folder);
  if (name == kOpaqueName) {
    drop_lower(edit(folder, true));
  } else if (const std::string hidden = name.substr(kWhiteoutPrefix.size());
             found != nullptr && found->child(hidden) != nullptr) {
    auto& children = edit(folder, false).children;
    if (!drop_lower(*children.at(hidden))) children.erase(hidden);
  }
}

bool Unpacker::drop_lower(Node& node) const {
  if (node.layer != layer_) return false;
  std::erase_if(node.children, [this](const auto& child) { return !drop_lower(*child.second); });
  return node.has_entry;
}

std::shared_ptr<File> Unpacker::make_file(const Entry& entry, const Content& content) {
  const mode_t mode = entry.attributes.mode;
  auto made = std::make_shared<File>(File{mode & S_IFMT, entry.target, layer_});
  if (is_device(mode)) {
    ++devices_left_out;
    return made;
  }
  made->draft_path = std::string(kNumbered) + "/" + std::to_string(++files_made_);
  if (!S_ISREG(mode)) {
    make_special(draft_, made->draft_path.c_str(), entry);
    return made;
  }
  allowance_.check_quota(entry.stored_bytes());
  const base::Fd file = base::open_at(draft_, made->draft_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  // The entry has paid for its first block.
  std::uint64_t blocks_paid = 1;
  for (std::string_view piece; !(piece = content(&offset)).empty();) {
    if (offset < end || offset > entry.size || piece.size() > entry.size - offset)
      refuse("the image has a malformed sparse file: " + shown(entry.path));
    if (offset != end) check(::lseek(file.get(), static_cast<off_t>(offset), SEEK_SET), "seek");
    end = offset + piece.size();
    blocks_paid = std::max(blocks_paid, offset / meter::kLeastFileBytes);
    allowance_.take(meter::rise(std::exchange(blocks_paid, blocks_for(end)), blocks_for(end)) *
                    meter::kLeastFileBytes);
    base::write_all(file.get(), piece, "an image's file");
  }
  if (end != entry.size) check(::ftruncate(file.get(), static_cast<off_t>(entry.size)), "set a file's size");
  set_attributes(file.get(), entry.attributes, allowance_);
  return made;
}

std::shared_ptr<File> Unpacker::find_link_target(const Entry& entry) {
  const auto [folder, name] = split_entry_path(entry.target);
  Path path = tree_.resolve(folder);
  path.push_back(name);
  const Node* const node = tree_.find(path);
  if (node == nullptr || !node->file)
    refuse("the image has a hard link, " + shown(entry.path) + ", to " + shown(entry.target) +
           ", which is not one of its files");
  if (node->file->layer != layer_ && !is_device(node->file->type)) copy_up(*node->file, path);
  return node->file;
}

void Unpacker::copy_up(File& file, const Path& path) {
  const bool is_regular = S_ISREG(file.type);
  const base::Fd original = base::open_resolving(tree_.layers.at(file.layer).get(), path_text(path),
                                                 is_regular ? O_RDONLY : O_PATH | O_NOFOLLOW,
                                                 RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH, "open");
  const struct stat status = base::status_of(original.get());
  Entry entry{path_text(path), attributes_of(status, is_regular ? original.get() : -1),
              static_cast<std::uint64_t>(status.st_size), file.target};
  if (is_regular) entry.data = data_ranges(original.get(), entry.size);
  auto next = entry.data.begin();
  Source source = [] { return std::string_view(); };
  std::uint64_t at = 0;
  file = *make_file(entry, [&](std::uint64_t* offset) {
    std::string_view piece = source();
    if (piece.empty() && next != entry.data.end()) {
      at = next->offset;
      source = read_range(original.get(), at, next++->size);
      piece = source();
    }
    *offset = std::exchange(at, at + piece.size());
    return piece;
  });
  has_copies_ = true;
}

bool Unpacker::take_over_copies(std::shared_ptr<Node>& node) const {
  if (node->file && node->file->layer == layer_) take_over(node);
  // A copy of the list, as the folder may be replaced on the way.
  for (auto [name, child] : decltype(node->children)(node->children)) {
    if (!take_over_copies(child)) continue;
    take_over(node);
    node->children[name] = child;
  }
  return node->layer == layer_;
}

/// `path` is the folder's in the draft, and `below` what the earlier layers have there.
void Unpacker::write_folder(int folder, const std::string& path, const Node& node, const Node* below) {
  const auto is_real = [](const Node* one) {
    return one != nullptr && !(one->file && is_device(one->file->type));
  };
  if (below != nullptr) {
    for (const auto& [name, old] : below->children) {
      if (!is_real(old.get()) || is_real(node.child(name))) continue;
      allowance_.take(meter::kLeastFileBytes);
      check(::mknodat(folder, name.c_str(), S_IFCHR, 0), "make a whiteout");
    }
  }
  for (const auto& [name, child] : node.children) {
    if (child->layer != layer_ || !is_real(child.get())) continue;
    const std::string inner = std::string(path).append("/").append(name);
    if (!child->file) {
      check(::mkdirat(folder, name.c_str(), 0700), "make a folder");
      write_folder(layers::open_folder(folder, name).get(), inner, *child,
                   below != nullptr ? below->child(name) : nullptr);
    } else if (std::string& from = child->file->draft_path; from.starts_with(kNumbered)) {
      check(::renameat(draft_, from.c_str(), folder, name.c_str()), "put a file in place");
      from = child->file.use_count() > 1 ? inner : "";
    } else {
      check(::linkat(draft_, from.c_str(), folder, name.c_str(), 0), "make the hard link", shown(inner));
    }
  }
  set_attributes(folder, node.attributes, allowance_);
}

void Unpacker::finish() {
  if (has_copies_) take_over_copies(tree_.root);
  base::Fd files = layers::open_folder(draft_, "files");
  write_folder(files.get(), "files", *tree_.root, below_.get());
  tree_.layers.push_back(std::move(files));
  layers::remove_tree(draft_, kNumbered);
}

}  // namespace pinfold::images
