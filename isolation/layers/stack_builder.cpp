#include "isolation/layers/stack_builder.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include <climits>

#include "base/files.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/layer_layout.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::layers {
namespace {

using base::check;
using base::Failure;

/// It bounds the recursion, and the time to open a folder by its path.
constexpr std::size_t kMaxDepth = 256;

/// A path below the top of a part. Folders are known by these and opened when they are needed, so that a deep
/// tree in a deep stack takes few descriptors.
struct Step;
using Path = std::shared_ptr<const Step>;
struct Step {
  /// Null at the top.
  Path parent;
  std::string name;
  std::size_t depth = 0;
};

Path below(const Path& parent, const std::string& name) {
  if (parent->depth >= kMaxDepth) {
    throw Failure(base::Cause::kInvalid, "the sandbox has folders that are nested more than " +
                                             std::to_string(kMaxDepth) + " deep: remove them");
  }
  return std::make_shared<const Step>(Step{parent, name, parent->depth + 1});
}

std::vector<std::string_view> names_in(const Path& path) {
  std::vector<std::string_view> names;
  for (const Step* step = path.get(); step->parent; step = step->parent.get()) names.emplace_back(step->name);
  std::ranges::reverse(names);
  return names;
}

base::Fd open_path(int top, const Path& path) {
  base::Fd reached;
  std::string rest = ".";
  for (const std::string_view name : names_in(path)) {
    if (rest.size() + 1 + name.size() >= PATH_MAX)
      reached = open_folder(reached ? reached.get() : top, std::exchange(rest, "."));
    rest.append("/").append(name);
  }
  return open_folder(reached ? reached.get() : top, rest);
}

/// Its mode is 0 if there is no such name.
struct stat status_at(int folder, const std::string& name) {
  struct stat status{};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 && errno != ENOENT)
    throw Failure(errno, "stat", name);
  return status;
}

bool is_whiteout(const struct stat& status) { return S_ISCHR(status.st_mode) && status.st_rdev == 0; }

/// One folder as an overlay shows it.
struct View {
  struct Source {
    /// Counted from the newest.
    std::size_t layer;
    Path path;
  };
  /// The folders that it is made of, the newest first.
  std::vector<Source> sources;
  /// The folder that shows through it from below the stack, if there is one at that path. Null if none can.
  Path beneath;
};

/// Builds one part. Its lookups are those of ovl_lookup in the kernel.
class PartBuilder {
 public:
  PartBuilder(std::vector<base::Fd> tops, int target, bool sealed, const FileCopier& copier, Marks& marks)
      : tops_(std::move(tops)), target_(target), sealed_(sealed), copier_(copier), marks_(marks) {}

  /// If nothing can be `beneath` the stack, the result needs no whiteout or mark.
  void build(bool beneath) {
    top_beneath_ = beneath ? top_ : nullptr;
    build_folder(top_view(0), top_, {});
  }

 private:
  /// Of the layers from `first` down.
  [[nodiscard]] View top_view(std::size_t first) const {
    View view{.beneath = top_beneath_};
    for (std::size_t layer = first; layer < tops_.size(); ++layer) view.sources.push_back({layer, top_});
    return view;
  }

  [[nodiscard]] base::Fd open_source(const View::Source& source) const {
    return open_path(tops_[source.layer].get(), source.path);
  }

  /// Redirects that lead through other redirects multiply the work, so each folder has a budget.
  View find_folder(const View& parent, const std::string& name) {
    constexpr std::size_t kMostLookups = 4096;
    lookups_left_ = kMostLookups;
    return look_up(parent, name);
  }

  View look_up(const View& parent, std::string name) {
    if (lookups_left_-- == 0) throw Failure(ELOOP, "follow the renames of", name);
    View view;
    for (const View::Source& source : parent.sources) {
      const base::Fd folder = open_source(source);
      const mode_t mode = status_at(folder.get(), name).st_mode;
      if (mode == 0) continue;
      if (!S_ISDIR(mode)) return view;
      view.sources.push_back({source.layer, below(source.path, name)});
      const FolderMarks marks = marks_.read(open_folder(folder.get(), name).get());
      if (marks.opaque) return view;
      if (marks.redirect.starts_with('/')) {
        View rest = top_view(source.layer + 1);
        for (const std::string& step : base::split(marks.redirect, '/')) rest = look_up(rest, step);
        view.sources.insert(view.sources.end(), rest.sources.begin(), rest.sources.end());
        view.beneath = rest.beneath;
        return view;
      }
      if (!marks.redirect.empty()) name = marks.redirect;
    }
    if (parent.beneath) view.beneath = below(parent.beneath, name);
    return view;
  }

  /// What leads overlayfs from the new folder `name` to the same folder below the stack.
  static FolderMarks marks_for(const View& view, const View& parent, const std::string& name) {
    if (!view.beneath) return {.opaque = parent.beneath != nullptr};
    if (view.beneath->parent == parent.beneath)
      return {.redirect = view.beneath->name == name ? "" : view.beneath->name};
    FolderMarks marks;
    for (const std::string_view step : names_in(view.beneath)) marks.redirect.append("/").append(step);
    return marks;
  }

  void build_folder(const View& view, const Path& path, FolderMarks marks) {
    const struct stat status = base::status_of(open_source(view.sources.front()).get());
    for (const std::string& name : fill_folder(view, path, marks)) {
      const View inner = find_folder(view, name);
      if (inner.sources.empty()) throw Failure(ENOENT, "open", name);
      build_folder(inner, below(path, name), marks_for(inner, view, name));
    }
    const base::Fd made = open_path(target_, path);
    marks_.write(made.get(), marks);
    copier_.copy_attributes(open_source(view.sources.front()).get(), made.get(), status);
  }

  /// Makes every entry of one folder, and returns the names of the folders among them, which are still empty.
  std::vector<std::string> fill_folder(const View& view, const Path& path, FolderMarks& marks) {
    const base::Fd to = open_path(target_, path);
    std::vector<std::string> folders;
    std::set<std::string> seen;
    for (const View::Source& source : view.sources) {
      const base::Fd from = open_source(source);
      for (const std::string& name : base::list_folder(from.get())) {
        const struct stat status = status_at(from.get(), name);
        if (status.st_mode == 0 || !seen.insert(name).second) continue;
        if (S_ISDIR(status.st_mode)) {
          copier_.check_room(0);
          check(::mkdirat(to.get(), folders.emplace_back(name).c_str(), 0700), "make", name);
        } else if (!is_whiteout(status) || view.beneath) {
          marks.has_whiteouts = marks.has_whiteouts || is_whiteout(status);
          add_file(from.get(), to.get(), path, name, status);
        }
      }
    }
    return folders;
  }

  void add_file(int from, int to, const Path& path, const std::string& name, const struct stat& status) {
    const auto copied = copies_.find(status.st_ino);
    if (copied != copies_.end()) {
      const auto& [folder, first_name] = copied->second;
      if (link(open_path(target_, folder).get(), first_name, to, name)) return;
    } else if (sealed_ && link(from, name, to, name)) {
      return;
    }
    copier_.copy(from, to, name, status);
    if (status.st_nlink > 1) copies_[status.st_ino] = {path, name};
  }

  /// False if the file has as many links as it can have.
  [[nodiscard]] bool link(int from, const std::string& old_name, int to, const std::string& name) const {
    copier_.check_room(0);
    if (::linkat(from, old_name.c_str(), to, name.c_str(), 0) == 0) return true;
    if (errno != EMLINK) throw Failure(errno, "link", name);
    return false;
  }

  std::vector<base::Fd> tops_;
  int target_;
  bool sealed_;
  std::size_t lookups_left_ = 0;
  const FileCopier& copier_;
  Marks& marks_;
  const Path top_ = std::make_shared<const Step>();
  Path top_beneath_;
  /// Where each file with several links was copied to, by the original's inode.
  std::unordered_map<ino_t, std::pair<Path, std::string>> copies_;
};

base::Fd make_folder(int parent, const std::string& name) {
  check(::mkdirat(parent, name.c_str(), 0700), "make", name);
  return open_folder(parent, name);
}

/// The folder of that name in each of `parents` that has one.
std::vector<base::Fd> find_in_each(const std::vector<base::Fd>& parents, const std::string& name) {
  std::vector<base::Fd> found;
  for (const base::Fd& parent : parents) {
    if (base::Fd folder = find_folder(parent.get(), name)) found.push_back(std::move(folder));
  }
  return found;
}

}  // namespace

void build_layer(const std::vector<base::Fd>& layers, int target, bool sealed, const FileCopier& copier,
                 Marks& marks) {
  const auto finish = [&copier](const std::vector<base::Fd>& originals, int made) {
    if (!originals.empty())
      copier.copy_attributes(originals.front().get(), made, base::status_of(originals.front().get()));
  };
  copier.check_room(0);
  const std::vector<base::Fd> all_parts = find_in_each(layers, layout::kParts);
  const base::Fd parts = make_folder(target, layout::kParts);
  std::set<std::string> names;
  for (const base::Fd& folder : all_parts)
    std::ranges::copy(base::list_folder(folder.get()), std::inserter(names, names.end()));
  for (const std::string& name : names) {
    // Only a whole stack is sealed, and no image or host folder lies below its scratch folders.
    const bool beneath = !sealed || name != layout::kScratchPart;
    PartBuilder(find_in_each(all_parts, name), make_folder(parts.get(), name).get(), sealed, copier, marks)
        .build(beneath);
  }
  finish(all_parts, parts.get());

  for (base::Fd& notes : find_in_each(layers, layout::kNotes)) {
    if (base::list_folder(notes.get()).empty()) continue;
    std::vector<base::Fd> newest;
    newest.push_back(std::move(notes));
    PartBuilder(std::move(newest), make_folder(target, layout::kNotes).get(), false, copier, marks)
        .build(true);
    break;
  }
  for (const base::Fd& layer : layers) {
    if (::linkat(layer.get(), layout::kImagePin, target, layout::kImagePin, 0) == 0) break;
    if (errno != ENOENT) throw Failure(errno, "keep the sandbox's image in use");
  }
  finish(layers, target);
}

}  // namespace pinfold::layers
