#include "isolation/changes/view.hpp"

#include <algorithm>
#include <utility>

#include "base/files.hpp"
#include "isolation/changes/mirror.hpp"
#include "isolation/changes/take.hpp"
#include "isolation/changes/write.hpp"

namespace pinfold::changes {
namespace {

bool has_version(Tree& tree, const std::string& path, const Version& version) {
  try {
    return equivalent(read_if_alike(tree.spot(path), version).version, version);
  } catch (const base::Failure& failure) {
    if (!concerns_one_path(failure)) throw;
    return false;
  }
}

std::uint32_t mode_of(int folder) { return base::status_of(folder).st_mode & ALLPERMS; }

bool has_anything_staged(const Chain& chain) {
  return std::ranges::any_of(chain.paths(),
                             [](const auto& path) { return path.second.back()->state == State::kStaged; });
}

}  // namespace

void View::refresh(const Refresh& request) {
  const LockedChain locked = catch_up(request.origin);
  host_folders_.has_dropped_caches = true;
  mirror_host(setup_, index_, look_for_changes());
  index_.save();
  index_.set_since(request.view_since);
  // The time is an earlier one if a command is still under way.
  host_folders_.has_dropped_caches = request.view_since < last_refresh_;
  last_refresh_ = now();
  for (const Setup::Folder& root : setup_.folders) {
    if (root.view >= 0) own_modes_.try_emplace(root.real_path, mode_of(root.view));
  }
  expect_command();
}

Taken View::take(const Take& request) {
  if (!is_set_id(request.id) || base::exists_at(store_.folder(), pack_name(request.id)))
    throw base::Failure(base::Cause::kInternal, "a new change set needs an unused id of 32 hex digits");
  LockedChain locked = catch_up(request.origin);
  if (!locked.chain) locked = {store_.lock(request.id), store_.chain(request.id)};
  Sighting sighting = look_for_changes();

  OpenSet set{request.id, header_for(request.origin), locked.chain};
  set.header.chain = locked.chain->name();
  std::vector<std::string> barred;
  barred.reserve(request.barred.size());
  for (const std::string& path : request.barred) barred.push_back(set.header.absolute(path));
  Taken taken{.layer_files = sighting.layer_files, .layer_bytes = sighting.layer_bytes};
  if (take_set(setup_, store_, index_, barred, set, sighting.left_out, request.last)) {
    taken.set = summarize(set);
    if (!request.origin.tracked) {
      index_.chain = set.chain->name();
      note_pending(*set.chain);
    }
  }
  leave_out_own_modes(sighting.left_out);
  taken.notices = sighting.left_out.notices(set.header);
  taken.pending = std::ranges::any_of(index_.notes, [](const auto& note) { return note.second.pending; });
  if (!request.last) prepare_for_more(sighting, set.header, taken);
  return taken;
}

View::LockedChain View::catch_up(const Origin& origin) {
  if (index_.lineage != origin.lineage) start_lineage(origin.lineage);
  if (index_.chain.empty()) return {};
  LockedChain locked{store_.lock(index_.chain)};
  try {
    locked.chain = store_.chain(index_.chain);
  } catch (const Unreadable&) {
    // The view still has what those sets held, so it can be reported anew.
    start_lineage(origin.lineage);
    return {};
  }
  finish_journal(setup_, *locked.chain);
  note_pending(*locked.chain);
  if (has_anything_staged(*locked.chain)) return locked;
  index_.chain.clear();
  index_.dirty = true;
  return {};
}

void View::note_pending(const Chain& chain) {
  const std::vector<Folded> pending = pending_in(chain);
  auto change = pending.begin();
  for (auto& [path, note] : index_.notes) {
    while (change != pending.end() && change->path() < path) ++change;
    const bool is_pending = change != pending.end() && change->path() == path;
    if (note.pending != is_pending) index_.dirty = true;
    note.pending = is_pending;
    if (!is_pending) continue;
    if (change->conflicting) {
      note.origin.reset();
    } else if (!note.origin || !same(*note.origin, change->from().version)) {
      note.origin = change->from().version;
      index_.dirty = true;
    }
  }
}

void View::start_lineage(const std::string& lineage) {
  Tree host = Tree::host(setup_);
  for (auto& [path, note] : index_.notes) {
    if (!note.pending) continue;
    note.pending = false;
    if (setup_.hides(path) || root_of(setup_, path) == nullptr || has_version(host, path, note.base))
      continue;
    note.changed = true;
    note.conflicting = !note.origin;
    note.base = note.origin.value_or(Version());
  }
  index_.lineage = lineage;
  index_.chain.clear();
  if (!index_.notes.empty()) index_.dirty = true;
}

Sighting View::look_for_changes() {
  Sighting sighting = look(setup_, index_, host_folders_);
  Tree view = Tree::view(setup_);
  const auto disown = [&](Notes::value_type& note) {
    if (!note.second.changed || note.second.pending || sighting.left_out.has(note.first)) return;
    note.second.settle(read_node(view.spot(note.first)).version);
  };
  for (const std::string& path : index_.unfinished) {
    if (const auto note = index_.notes.find(path); note != index_.notes.end()) disown(*note);
    for (auto& note : notes_below(index_.notes, path)) disown(note);
    index_.dirty = true;
  }
  index_.unfinished.clear();
  return sighting;
}

/// Such a mode decides who can reach all of the host's folder, and a set writes only within that.
void View::leave_out_own_modes(LeftOut& left_out) {
  for (const Setup::Folder& root : setup_.folders) {
    if (root.view < 0) continue;
    const std::uint32_t mode = mode_of(root.view);
    const bool is_new = std::exchange(own_modes_[root.real_path], mode) != mode;
    if (is_new && mode != mode_of(root.host))
      left_out.add(root.real_path, "that folder's own mode can only be changed on the host");
  }
}

Header View::header_for(const Origin& origin) const {
  const auto workspace = std::ranges::find_if(setup_.folders, &Setup::Folder::is_workspace);
  const bool has_workspace = workspace != setup_.folders.end();
  return {.created = now(),
          .workspace = (has_workspace ? *workspace : setup_.folders.at(0)).real_path,
          .has_workspace = has_workspace,
          .origin = origin};
}

void View::prepare_for_more(const Sighting& sighting, const Header& header, Taken& taken) {
  // The set is stored by now, so a failure here is told beside it and not in its place.
  const auto attempt = [&](const std::string& consequence, const auto& action) {
    constexpr std::size_t kMostNotices = 16;
    try {
      action();
    } catch (const base::Failure& failure) {
      if (taken.notices.size() < kMostNotices)
        taken.notices.push_back(base::printable(consequence + ": " + failure.what() + "."));
    }
  };
  std::vector<std::string> remade;
  for (const std::string& path : sighting.renamed) {
    if (base::is_within_any(path, remade)) continue;
    attempt("The renamed folder " + header.shown(path) + " may lose files in the sandbox once it is applied",
            [&] {
              for (const std::string& below : sighting.left_out.below(path)) {
                // To remove the folder would take that mount away.
                if (root_of(setup_, below) != root_of(setup_, path) || setup_.hides(below))
                  throw base::Failure(base::Cause::kDenied, "something is mounted in it");
              }
              remake_folder(setup_, index_, path, sighting.hidden);
              remade.push_back(path);
            });
  }
  attempt("After a restart these changes may be reported again", [&] {
    index_.save();
    index_.set_since(index_.since());
  });
}

}  // namespace pinfold::changes
