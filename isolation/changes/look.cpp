#include "isolation/changes/look.hpp"

#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>
#include <unordered_set>

#include "base/files.hpp"
#include "isolation/changes/node.hpp"

namespace pinfold::changes {
namespace {

/// This bounds the helper's memory.
constexpr std::size_t kMostNotes = 1'000'000;

/// A folder to look into. It may be one only in the view, only on the host, or only in the notes.
struct Visit {
  std::string path;
  /// The layers that have something of that name.
  std::vector<std::size_t> layers;
  /// As in its note, before this look.
  bool closed = false;
  /// The host may have put it, or a folder above it, in place since the view was mounted.
  bool may_have_moved = false;
};

/// A name in that folder.
struct Child {
  std::vector<std::size_t> layers;
  /// The view has the host's own file there, or like the host has none.
  bool shows_host = false;
  /// Set if the view's listing has it, although neither a layer nor the host's folder does.
  std::optional<std::uint64_t> foreign_inode;
};

using Children = std::map<std::string, Child>;

struct OpenVisit {
  Visit visit;
  base::Fd view;
  base::Fd host;
  base::Fd top;
  Children children;
  /// The view's listing is not the host's, even apart from what the layers have.
  bool differs = false;
};

const Name* find_name(const std::vector<Name>& names, const std::string& name) {
  const auto found = std::ranges::lower_bound(names, name, {}, &Name::name);
  return found != names.end() && found->name == name ? &*found : nullptr;
}

/// Once the host has deleted a file, its copy in the view has an inode number of its own. But from Linux 6.6
/// an overlay's file handle still says which layer the file came from. That layout is one that overlayfs
/// stores. A user's overlay has no handles, and instead marks the file in its `top` layer where anyone can
/// see.
bool was_copied_up(const Spot& view, int top) {
  const base::Fd copy(::openat(top, view.name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (copy && ::fgetxattr(copy.get(), "user.overlay.origin", nullptr, 0) >= 0) return true;
  constexpr int kOnlyToCompare = 0x200;  // AT_HANDLE_FID
  constexpr int kOverlayHandle = 0xf8;
  constexpr std::size_t kFlagsAt = 6;
  constexpr unsigned char kFromUpperLayer = 1 << 2;
  alignas(file_handle) std::array<unsigned char, sizeof(file_handle) + MAX_HANDLE_SZ> bytes{};
  auto* const handle = new (bytes.data()) file_handle{.handle_bytes = MAX_HANDLE_SZ};
  int mount = 0;
  return ::name_to_handle_at(view.folder, view.name.c_str(), handle, &mount, kOnlyToCompare) == 0 &&
         handle->handle_type == kOverlayHandle &&
         (bytes[sizeof(file_handle) + kFlagsAt] & kFromUpperLayer) == 0;
}

/// How the view's listing of a folder compares with the host's, for the names that no layer has.
struct Comparison {
  explicit Comparison(const OpenVisit& folder) {
    const std::vector<Name> view = list_names(folder.view.get(), folder.visit.path);
    host = list_names(folder.host.get(), folder.visit.path);
    for (const Name& name : view) {
      if (folder.children.contains(name.name)) continue;
      const Name* hosts = find_name(host, name.name);
      if (hosts != nullptr && hosts->inode == name.inode) {
        equal.push_back(name);
      } else {
        different[name.name].foreign_inode = name.inode;
      }
    }
    for (const Name& name : host) {
      if (!folder.children.contains(name.name) && find_name(view, name.name) == nullptr) different[name.name];
    }
  }

  std::vector<Name> host;
  std::vector<Name> equal;
  Children different;
};

/// A file with a single link is in one folder only. If the view shows it, that is the folder which the view
/// has merged, and neither need be listed.
bool shows_a_file_of_the_hosts(const OpenVisit& folder) {
  return std::ranges::any_of(some_names(folder.host.get(), folder.visit.path), [&](const Name& name) {
    if (folder.children.contains(name.name)) return false;
    const Node host = examine({folder.host.get(), name.name, folder.visit.path});
    return host.version.kind == Kind::kFile && host.links == 1 &&
           host.stamp.equals(examine({folder.view.get(), name.name, folder.visit.path}).stamp);
  });
}

/// A process that has mapped a file can go on writing it with no change to its times. The kernel grants no
/// lease on a file that is open for writing.
bool is_open_for_writing(const Spot& spot) {
  const base::Fd file(
      ::openat(spot.folder, spot.name.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  return file && ::fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

HostFolder host_folder_of(const OpenVisit& folder) {
  const int host = folder.host.get();
  return {examine({host, ".", folder.visit.path}), examine({host, "..", folder.visit.path}).stamp.ctime};
}

/// Overlay gives a merged folder one link. With a single layer, what it has merged is a folder of the host's.
bool has_merged_a_host_folder(const OpenVisit& folder, std::size_t layers) {
  return layers == 1 && folder.top && base::status_of(folder.view.get()).st_nlink == 1 &&
         base::status_of(folder.top.get()).st_nlink > 1;
}

class Look {
 public:
  Look(const Setup& setup, Index& index, HostFolders& host_folders)
      : setup_(setup), index_(index), host_folders_(host_folders) {}

  Sighting run() && {
    for (auto& note : index_.notes) note.second.in_layer = false;
    host_folders_.start_look();
    for (const Setup::Folder& root : setup_.folders) {
      if (root.view < 0 || root.layers.empty()) continue;
      root_ = &root;
      queue_.push_back({root.real_path, std::vector<std::size_t>(root.layers.size())});
      std::iota(queue_.back().layers.begin(), queue_.back().layers.end(), 0);
      while (!queue_.empty()) {
        Visit next = std::move(queue_.back());
        queue_.pop_back();
        const std::string path = next.path;
        leaving_out_on_failure(path, [&] { visit_folder(std::move(next)); });
      }
    }
    for (const auto& [path, inodes] : copied_up_) {
      if (!known_inodes_.contains(inodes.first) && !known_inodes_.contains(inodes.second))
        index_.notes.at(path).conflicting = true;
    }
    mark_swapped_folders();
    return std::move(found_);
  }

 private:
  void mark_swapped_folders() {
    for (const auto& [path, inodes] : foreign_) {
      if (std::ranges::none_of(inodes, [&](std::uint64_t inode) { return listed_inodes_.contains(inode); }))
        swapped_.insert(path);
    }
    const auto mark = [&](Note& note) {
      if (note.changed) note.conflicting = index_.dirty = true;
    };
    for (const std::string& path : swapped_) {
      mark(index_.notes.at(path));
      for (auto& below : notes_below(index_.notes, path)) mark(below.second);
    }
  }

  /// While a process is in a folder, the view keeps the one that it found, however long ago the host swapped
  /// it. That looks like a command's rename, but for the files coming from nowhere in the host's tree.
  void check_for_outdated_view(const OpenVisit& folder, const HostFolder& host, std::size_t layers) {
    const std::string& path = folder.visit.path;
    if (!folder.visit.may_have_moved || folder.visit.closed || !folder.differs || !folder.host) return;
    for (const auto& child : folder.children) {
      if (child.second.foreign_inode) foreign_[path].push_back(*child.second.foreign_inode);
    }
    if (!foreign_.contains(path) && !host_folders_.is_as_at_last_look(path, host) &&
        has_merged_a_host_folder(folder, layers))
      swapped_.insert(path);
  }

  void leaving_out_on_failure(const std::string& path, const auto& action) {
    try {
      action();
    } catch (const base::Failure& failure) {
      if (!concerns_one_path(failure) || path == root_->real_path) throw;
      found_.left_out.add(path, failure);
    }
  }

  void visit_folder(Visit visit) {
    OpenVisit folder{std::move(visit)};
    const std::string& path = folder.visit.path;
    folder.view = open_folder(root_->view, *root_, path);
    if (folder.view || !folder.visit.closed) folder.host = open_folder(root_->host, *root_, path);
    const std::size_t layers = folder.view ? list_layers(folder) : 0;
    const bool is_root = path == root_->real_path;
    const HostFolder host = is_root ? HostFolder() : host_folder_of(folder);
    if (host.may_have_come_since(setup_.view_since)) folder.visit.may_have_moved = true;
    const bool is_merged =
        is_root || (root_->layers.size() == 1 && folder.view && folder.host &&
                    !host.may_have_come_since(index_.since()) && shows_a_file_of_the_hosts(folder));
    const std::vector<Name> shown = is_merged ? std::vector<Name>() : add_differences(folder);
    if (!folder.host && has_merged_a_host_folder(folder, layers)) found_.renamed.insert(path);
    check_for_outdated_view(folder, host, layers);
    if (host_folders_.came_since(index_.since(), path, host, folder.visit.closed,
                                 !shown.empty() && !folder.differs))
      swapped_.insert(path);
    for (const std::string& name : noted_names(path)) {
      const auto [child, is_new] = folder.children.try_emplace(name);
      if (is_new) child->second.shows_host = is_merged || find_name(shown, name) != nullptr;
    }
    if (const auto note = index_.notes.find(path); note != index_.notes.end())
      set_closed(note->second, !is_merged && shown.empty());
    for (const auto& child : folder.children) {
      const std::string below = first_below(path) + child.first;
      leaving_out_on_failure(below, [&] { visit_child(folder, child.first, child.second, below); });
    }
  }

  /// Returns how many layers have the folder.
  std::size_t list_layers(OpenVisit& folder) {
    std::size_t count = 0;
    for (const std::size_t layer : folder.visit.layers) {
      base::Fd open = open_folder(root_->layers[layer], *root_, folder.visit.path);
      if (open) ++count;
      for (const Name& name : list_names(open.get(), folder.visit.path)) {
        folder.children[name.name].layers.push_back(layer);
        ++found_.layer_files;
      }
      if (layer + 1 == root_->layers.size()) folder.top = std::move(open);
    }
    return count;
  }

  /// Returns the names that show the host's own files.
  std::vector<Name> add_differences(OpenVisit& folder) {
    Comparison first(folder);
    if (!first.different.empty() && folder.view && folder.host) {
      // The host may have changed its folder between the two listings.
      Comparison second(folder);
      std::erase_if(second.different,
                    [&](const auto& name) { return !first.different.contains(name.first); });
      first = std::move(second);
    }
    for (const Name& name : first.host) {
      if (find_name(first.equal, name.name) == nullptr) listed_inodes_.insert(name.inode);
    }
    folder.differs = !first.different.empty();
    folder.children.merge(first.different);
    return std::move(first.equal);
  }

  [[nodiscard]] std::vector<std::string> noted_names(const std::string& path) const {
    std::vector<std::string> names;
    const std::string prefix = first_below(path);
    auto note = index_.notes.lower_bound(prefix);
    while (note != index_.notes.end() && note->first.starts_with(prefix)) {
      const std::string child = note->first.substr(0, note->first.find('/', prefix.size()));
      note = child == note->first ? std::next(note) : index_.notes.lower_bound(end_below(child));
      names.push_back(child.substr(prefix.size()));
    }
    return names;
  }

  void visit_child(const OpenVisit& folder, const std::string& name, const Child& child,
                   const std::string& path) {
    if (!may_look(child, name, path)) return;
    if (child.foreign_inode) found_.renamed.insert(folder.visit.path);
    const Spot view{folder.view.get(), name, path};
    auto note = index_.notes.find(path);
    if (child.shows_host && (note == index_.notes.end() || follows_host_again(note, view))) return;

    const Spot top{folder.top.get(), name, path};
    const bool on_top = !child.layers.empty() && child.layers.back() + 1 == root_->layers.size();
    // The top layer's own file is quicker to look at than the view's, and is the same one.
    Node marker = on_top ? examine(top) : Node();
    const bool is_tops_file = marker.version.kind == Kind::kFile;
    if (!is_tops_file) marker = examine(view);
    if (on_top) found_.layer_bytes += marker.disk_bytes;

    if (note == index_.notes.end()) {
      note = index_.notes.emplace(path, first_note(folder, view, marker)).first;
      note->second.stamp = marker.stamp;
      index_.dirty = true;
    } else if (marker.version.kind == Kind::kFile && note->second.stamp.vouches_for(marker.stamp)) {
      note->second.in_layer = !child.layers.empty();
      return;
    } else {
      update(note->second, view, marker);
    }
    if (is_tops_file && is_open_for_writing(top)) note->second.stamp.is_reliable = false;
    note->second.in_layer = !child.layers.empty();
    queue_if_needed(path, note->second, child, folder.visit);
  }

  void queue_if_needed(const std::string& path, Note& note, const Child& child, const Visit& parent) {
    if (note.seen.is_folder() || (!note.closed && note.base.is_folder()) ||
        !notes_below(index_.notes, path).empty()) {
      queue_.push_back({path, child.layers, note.closed, parent.may_have_moved});
    } else {
      set_closed(note, true);
    }
  }

  bool may_look(const Child& child, const std::string& name, const std::string& path) {
    if (index_.notes.size() >= kMostNotes) throw no_room("more than a million files have changed");
    if (root_of(setup_, path) != root_) {
      found_.left_out.add(path);
    } else if (path.size() > kLongestPath) {
      found_.left_out.add(path, "its path is longer than " + std::to_string(kLongestPath) + " bytes");
    } else if (setup_.hides(path) ||
               (child.foreign_inode && is_hidden_elsewhere(name, *child.foreign_inode))) {
      found_.left_out.add(path, "the policy hides it");
      found_.hidden.insert(path);
    } else {
      return true;
    }
    return false;
  }

  /// A hidden file stays hidden when a folder above it is renamed.
  [[nodiscard]] bool is_hidden_elsewhere(const std::string& name, std::uint64_t inode) const {
    return std::ranges::any_of(setup_.hidden_paths, [&](const std::string& pattern) {
      const std::string path = pattern.ends_with("/*") ? parent_of(pattern) : pattern;
      if (name_of(path) != name || root_of(setup_, parent_of(path)) != root_) return false;
      const std::vector<Name> names = list_names(Tree::host(setup_).folder(parent_of(path)).get(), path);
      const Name* hidden = find_name(names, name);
      return hidden != nullptr && hidden->inode == inode;
    });
  }

  /// For a path that has a note, but where the view shows the host. Returns true if that needs no more look.
  bool follows_host_again(Notes::iterator note, const Spot& view) {
    const bool is_shown = examine(view).version.exists();
    const bool was_shown = note->second.seen.exists();
    if (is_shown && !was_shown && note->second.pending && !note->second.changed) {
      found_.reappeared.insert(view.path);
      return true;
    }
    const auto below = notes_below(index_.notes, view.path);
    if (!note->second.is_settled() || (was_shown && !is_shown) ||
        !std::ranges::all_of(below, [](const auto& other) { return other.second.is_settled(); }))
      return false;
    index_.notes.erase(below.begin(), below.end());
    index_.notes.erase(note);
    index_.dirty = true;
    return true;
  }

  Note first_note(const OpenVisit& folder, const Spot& view, const Node& marker) {
    const Spot host_spot{folder.visit.closed ? -1 : folder.host.get(), view.name, view.path};
    Node seen = examine(view);
    const Node host = read_if_alike(host_spot, seen.version);
    if (host.version.kind == Kind::kFile && !host.version.is_unread()) seen = read_node(view);
    Note note{.base = host.version, .host_stamp = host.stamp, .seen = seen.version};
    note.changed = !equivalent(note.base, note.seen);
    note.closed = folder.visit.closed;
    if (host.version.exists()) {
      known_inodes_.insert(host.stamp.inode);
      // A change to what a folder holds sets both of its times alike, and is no change to the folder.
      // Whether it is still the same folder is found when it is visited.
      const bool is_about_entries = host.version.is_folder() && host.stamp.ctime == host.version.mtime;
      note.conflicting = note.changed && host.stamp.ctime >= index_.since() && !is_about_entries;
      if (note.changed && folder.visit.may_have_moved && seen.version.kind == Kind::kFile &&
          seen.stamp.inode != marker.stamp.inode && seen.stamp.inode != host.stamp.inode)
        copied_up_[view.path] = {seen.stamp.inode, marker.stamp.inode};
      if (note.conflicting) start_from_first_index(note, view.path);
    } else if (seen.version.kind == Kind::kFile && has_host_changed(folder) &&
               (seen.stamp.inode != marker.stamp.inode || was_copied_up(view, folder.top.get()))) {
      copied_up_[view.path] = {seen.stamp.inode, marker.stamp.inode};
    }
    return note;
  }

  /// What the command started from is then known, and the set's own check against the host will do.
  void start_from_first_index(Note& note, const std::string& path) const {
    const std::optional<Version> first = index_.first_indexes.find(path);
    if (!first) return;
    note.base = *first;
    note.host_stamp = {};
    note.changed = !equivalent(note.base, note.seen);
    note.conflicting = false;
  }

  [[nodiscard]] bool has_host_changed(const OpenVisit& folder) const {
    return !folder.host || examine({folder.host.get(), ".", folder.visit.path}).stamp.ctime >= index_.since();
  }

  void update(Note& note, const Spot& view, const Node& marker) {
    known_inodes_.insert({note.stamp.inode, note.host_stamp.inode});
    const Version seen = read_if_alike(view, note.base).version;
    if (seen.kind == Kind::kFile || !same(seen, note.seen)) index_.dirty = true;
    // A folder that was marked for the next set stays so, although it looks the same.
    if (!same(seen, note.seen)) note.changed = !equivalent(seen, note.base);
    if (!note.changed) note.conflicting = false;
    note.seen = seen;
    note.stamp = marker.stamp;
  }

  void set_closed(Note& note, bool closed) {
    if (note.closed != closed) index_.dirty = true;
    note.closed = closed;
  }

  const Setup& setup_;
  Index& index_;
  HostFolders& host_folders_;
  const Setup::Folder* root_ = nullptr;
  std::vector<Visit> queue_;
  Sighting found_;
  /// Copies of a file that the host does not have there, with their inodes in the view and in the layer.
  /// Unless one was renamed from a path that this look has seen, the host has moved or deleted it meanwhile.
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> copied_up_;
  std::unordered_set<std::uint64_t> known_inodes_;
  /// Folders in which the host's files are not those that the sandbox's changes started from.
  std::set<std::string> swapped_;
  /// For folders that may be so, the inodes that the view lists in them and the host does not.
  std::map<std::string, std::vector<std::uint64_t>> foreign_;
  /// What the host lists and the view does not show in that place, so that a command may have moved it.
  std::unordered_set<std::uint64_t> listed_inodes_;
};

}  // namespace

Sighting look(const Setup& setup, Index& index, HostFolders& host_folders) {
  return Look(setup, index, host_folders).run();
}

}  // namespace pinfold::changes
