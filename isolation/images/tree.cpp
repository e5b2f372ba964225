#include "isolation/images/tree.hpp"

#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/xattr.h>

#include <ranges>
#include <unordered_map>

#include "base/files.hpp"
#include "isolation/images/work.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::images {
namespace {

using FilesByInode = std::unordered_map<ino_t, std::shared_ptr<File>>;

void load_folder(int folder, Node& node, std::size_t layer, FilesByInode& linked) {
  node.attributes = attributes_of(base::status_of(folder), folder);
  for (const std::string& name : base::list_folder(folder)) {
    struct stat status{};
    base::check(::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat", name);
    if (S_ISCHR(status.st_mode)) {
      node.children.erase(name);
      continue;
    }
    std::shared_ptr<Node>& child = node.children[name];
    if (!child || child->file || !S_ISDIR(status.st_mode)) child = std::make_shared<Node>();
    child->layer = layer;
    if (S_ISDIR(status.st_mode)) {
      load_folder(layers::open_folder(folder, name).get(), *child, layer, linked);
      continue;
    }
    child->file = std::make_shared<File>(File{status.st_mode & S_IFMT,
                                              S_ISLNK(status.st_mode) ? base::read_link(folder, name) : "",
                                              layer, status.st_ino, status.st_ctim});
    if (status.st_nlink > 1) child->file = linked.emplace(status.st_ino, child->file).first->second;
  }
}

}  // namespace

const Node* Node::child(const std::string& name) const {
  const auto found = children.find(name);
  return found != children.end() ? found->second.get() : nullptr;
}

std::string path_text(const Path& path) {
  std::string text = ".";
  for (const std::string& name : path) text.append("/").append(name);
  return text;
}

/// `opened` is -1 for a kind of file that has no extended attributes for users.
Attributes attributes_of(const struct stat& status, int opened) {
  Attributes attributes{status.st_mode, status.st_uid, status.st_gid, status.st_mtim};
  if (opened < 0 || ::flistxattr(opened, nullptr, 0) <= 0) return attributes;
  std::string buffer(XATTR_LIST_MAX, '\0');
  const auto filled = [&buffer](ssize_t size) {
    return buffer.substr(0, static_cast<std::size_t>(base::check(size, "read extended attributes")));
  };
  for (const std::string& name :
       base::split(filled(::flistxattr(opened, buffer.data(), buffer.size())), '\0')) {
    if (is_kept_attribute(name))
      attributes.extended.emplace_back(
          name, filled(::fgetxattr(opened, name.c_str(), buffer.data(), buffer.size())));
  }
  return attributes;
}

void Tree::add_layer(base::Fd files) {
  FilesByInode linked;
  load_folder(files.get(), *root, layers.size(), linked);
  layers.push_back(std::move(files));
}

Path Tree::resolve(std::string_view text) const {
  constexpr int kMostLinks = 40;
  Path path;
  // One for the root and one for each name in `path`. Those that are missing are null.
  std::vector<const Node*> nodes{root.get()};
  std::vector<std::string> waiting;
  const auto wait_for = [&waiting](std::string_view more) {
    const std::vector<std::string> names = base::split(more, '/');
    waiting.insert(waiting.end(), names.rbegin(), names.rend());
  };
  wait_for(text);
  for (int links = 0; !waiting.empty();) {
    const std::string name = std::move(waiting.back());
    waiting.pop_back();
    const Node* const node = nodes.back() != nullptr ? nodes.back()->child(name) : nullptr;
    if (node != nullptr && node->file && S_ISLNK(node->file->type)) {
      if (++links > kMostLinks) refuse("the image has a loop of links on the way to " + shown(text));
      if (node->file->target.starts_with('/')) path.clear();
      wait_for(node->file->target);
    } else if (name == "..") {
      if (!path.empty()) path.pop_back();
    } else if (name != ".") {
      if (path.size() == kMaxDepth) refuse("the image's folders are nested too deeply at " + shown(text));
      path.push_back(name);
      nodes.push_back(node);
    }
    nodes.resize(path.size() + 1);
  }
  return path;
}

const Node* Tree::find(const Path& path) const {
  const Node* node = root.get();
  for (const std::string& name : path) node = node != nullptr ? node->child(name) : nullptr;
  return node;
}

std::string Tree::read(std::string_view text) const {
  constexpr std::size_t kMostBytes = 4 << 20;
  const Path path = resolve(text);
  const Node* const node = find(path);
  if (node == nullptr || !node->file || !S_ISREG(node->file->type)) return "";
  const base::Fd file = base::open_resolving(layers.at(node->file->layer).get(), path_text(path), O_RDONLY,
                                             RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH, "open");
  return base::read_all(file.get(), text, kMostBytes);
}

}  // namespace pinfold::images
