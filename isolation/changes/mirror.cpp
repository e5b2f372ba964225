#include "isolation/changes/mirror.hpp"

#include <algorithm>
#include <cstdio>

#include "base/files.hpp"
#include "isolation/changes/node.hpp"

namespace pinfold::changes {
namespace {

/// The source records in `read` what it has copied.
Source copy_of(const Spot& spot, Node& read) {
  return [&spot, &read](const Sink& sink) {
    read = read_node(spot, sink);
    return read.version;
  };
}

class Mirror {
 public:
  Mirror(const Setup& setup, Index& index, const LeftOut& left_out)
      : setup_(setup),
        index_(index),
        left_out_(left_out),
        host_(Tree::host(setup)),
        view_(Tree::view(setup)) {}

  void run() {
    std::set<std::string> stale;
    for (auto note = index_.notes.begin(); note != index_.notes.end();) {
      const auto current = note++;
      unless_out_of_reach([&] {
        if (needs_replacing(current)) stale.insert(current->first);
      });
    }
    if (stale.empty()) return;
    index_.unfinished.assign(stale.begin(), stale.end());
    index_.dirty = true;
    index_.save();
    // A new folder adds its children, which sort after it.
    for (auto path = stale.begin(); path != stale.end(); ++path)
      unless_out_of_reach([&] { replace(*path, stale); });
    for (; !new_folders_.empty(); new_folders_.pop_back())
      finish_folder(view_.spot(new_folders_.back()), index_.notes.at(new_folders_.back()).seen);
    index_.unfinished.clear();
    index_.dirty = true;
  }

 private:
  /// What the caller cannot read on the host, the sandbox could not have read either.
  static void unless_out_of_reach(const auto& action) {
    try {
      action();
    } catch (const base::Failure& failure) {
      if (!concerns_one_path(failure)) throw;
    }
  }

  /// It deals itself with a mode or a time, and drops a note that has no more use.
  bool needs_replacing(Notes::iterator entry) {
    auto& [path, note] = *entry;
    // A socket in the view belongs to a service, and stays.
    if (!note.is_settled() || note.seen.kind == Kind::kOther || !may_touch(path)) return false;
    const Spot spot = host_.spot(path);
    Node host = examine(spot);
    if (host.version.kind == Kind::kFile && note.host_stamp.vouches_for(host.stamp)) return false;
    if (host.version.kind == Kind::kOther) host = {};
    if (!host.version.exists() && !note.seen.exists()) {
      if (!note.in_layer && notes_below(index_.notes, path).empty()) index_.notes.erase(entry);
      return false;
    }
    if (host.version.is_folder() && note.seen.is_folder()) {
      if (host.version.mode == note.seen.mode) return false;
      set_folder_mode(view_.spot(path), host.version.mode);
      record(note, examine(view_.spot(path)).version, host);
      return false;
    }
    if (host.version.is_unread() && look_alike(host.version, note.seen)) host = read_node(spot);
    if (!same(host.version, note.seen)) return is_free_to_replace(path, note);
    if (host.version.mtime != note.seen.mtime) set_mtime(view_.spot(path), host.version.mtime);
    record(note, host.version, host);
    return false;
  }

  [[nodiscard]] bool may_touch(const std::string& path) const {
    return path.size() <= kLongestPath && root_of(setup_, parent_of(path)) != nullptr &&
           !left_out_.has(path) && !setup_.hides(path);
  }

  bool is_free_to_replace(const std::string& path, Note& note) {
    if (view_.spot(path).folder < 0) return false;
    if (!note.seen.is_folder()) return true;
    bool is_free = left_out_.below(path).empty();
    for (const auto& below : notes_below(index_.notes, path)) {
      const Note& child = below.second;
      if (child.seen.kind == Kind::kOther) {
        is_free = false;
      } else if (child.seen.exists() && !child.is_settled()) {
        // What waits in the folder can only be applied with it, so the next set has the folder too.
        note.changed = index_.dirty = true;
        return false;
      }
    }
    return is_free;
  }

  void replace(const std::string& path, std::set<std::string>& stale) {
    Note& note = index_.notes.at(path);
    if (!note.is_settled()) return;
    view_.remove(path);
    for (auto& below : notes_below(index_.notes, path)) {
      if (below.second.is_settled()) record(below.second, {}, {});
      below.second.closed = true;
    }
    record(note, {}, {});
    note.closed = true;
    const Spot from = host_.spot(path);
    Node host = examine(from);
    if (!host.version.exists() || host.version.kind == Kind::kOther) return;
    const std::vector<Name> names = list_names(host_.folder(path).get(), path);
    const Version wanted = host.version;
    try {
      make_node(view_.spot(path), wanted, copy_of(from, host));
    } catch (const base::Failure&) {
      view_.remove(path);
      throw;
    }
    host.version.mode = wanted.mode;
    record(note, host.version, host);
    if (wanted.is_folder()) new_folders_.push_back(path);
    for (const Name& name : names) {
      const std::string child = first_below(path) + name.name;
      if (!may_touch(child)) continue;
      index_.notes.try_emplace(child, Note{.closed = true});
      stale.insert(child);
    }
  }

  void record(Note& note, const Version& in_view, const Node& host) {
    note.settle(in_view);
    note.origin = in_view;
    note.host_stamp = host.stamp;
    index_.dirty = true;
  }

  const Setup& setup_;
  Index& index_;
  const LeftOut& left_out_;
  Tree host_;
  Tree view_;
  std::vector<std::string> new_folders_;
};

/// Links keep each file as it is for a service that has it open, and leave the old tree whole if this fails.
void link_tree(const Setup& setup, const std::string& from, const std::string& to,
               const std::set<std::string>& hidden) {
  Tree sources = Tree::view(setup);
  Tree targets = Tree::view(setup);
  std::vector<std::pair<std::string, Version>> folders;
  const auto link_one = [&](const std::string& relative) {
    if (hidden.contains(from + relative)) return;
    const Spot source = sources.spot(from + relative);
    const Spot target = targets.spot(to + relative);
    const Version version = examine(source).version;
    if (version.is_folder()) {
      folders.emplace_back(relative, version);
    } else if (::linkat(source.folder, source.name.c_str(), target.folder, target.name.c_str(), 0) == 0 ||
               version.kind == Kind::kOther) {
      return;
    }
    // The first version of Landlock allows no link to another folder, so a file is then copied.
    Node read;
    make_node(target, version, copy_of(source, read), attributes_of(source));
  };
  link_one("");
  for (std::size_t listed = 0; listed < folders.size();) {
    const std::string relative = folders[listed++].first;
    for (const Name& name : list_names(sources.folder(from + relative).get(), from))
      link_one(first_below(relative) + name.name);
  }
  for (; !folders.empty(); folders.pop_back()) {
    const auto& [relative, version] = folders.back();
    finish_folder(targets.spot(to + relative), version, attributes_of(sources.spot(from + relative)));
  }
}

}  // namespace

void mirror_host(const Setup& setup, Index& index, const Sighting& sighting) {
  for (const std::string& path : sighting.reappeared) Tree::view(setup).remove(path);
  Mirror(setup, index, sighting.left_out).run();
}

void remake_folder(const Setup& setup, Index& index, const std::string& path,
                   const std::set<std::string>& hidden) {
  const std::string draft = parent_of(path) + "/.pinfold-" + std::to_string(now());
  index.unfinished.push_back(draft);
  index.dirty = true;
  index.save();
  Tree view = Tree::view(setup);
  const base::Fd parent = view.folder(parent_of(path));
  const Spot parent_spot{parent.get(), ".", parent_of(path)};
  const std::int64_t parent_mtime = examine(parent_spot).version.mtime;
  try {
    link_tree(setup, path, draft, hidden);
    const Spot spot = view.spot(path);
    base::check(
        ::renameat2(spot.folder, name_of(draft).c_str(), spot.folder, spot.name.c_str(), RENAME_EXCHANGE),
        "replace", path);
  } catch (const base::Failure&) {
    view.remove(draft);
    throw;
  }
  view.remove(draft);
  index.unfinished.pop_back();
  index.dirty = true;
  try {
    set_mtime(parent_spot, parent_mtime);
  } catch (const base::Failure& failure) {
    // Only its owner can set a folder's time.
    if (failure.os_error() != EPERM) throw;
  }
}

}  // namespace pinfold::changes
