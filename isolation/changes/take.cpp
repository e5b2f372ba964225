#include "isolation/changes/take.hpp"

#include <algorithm>
#include <cstdio>

#include "base/files.hpp"
#include "isolation/changes/quota.hpp"

namespace pinfold::changes {
namespace {

/// The file of a set that is being written. What a killed helper left is overwritten by the next.
class Draft {
 public:
  explicit Draft(const Store& store) : folder_(store.folder()) {
    for (unsigned slot = 0; !lock_; ++slot) {
      name_ = "taking-" + std::to_string(slot);
      lock_ = store.try_lock(name_);
    }
    ::unlinkat(folder_, name_.c_str(), 0);
    file_ = base::open_at(folder_, name_, O_WRONLY | O_CREAT | O_EXCL, DEFFILEMODE);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (file_) ::unlinkat(folder_, name_.c_str(), 0);
  }

  [[nodiscard]] int file() const { return file_.get(); }

  void rename(const std::string& name) {
    base::check(::renameat(folder_, name_.c_str(), folder_, name.c_str()), "store", name);
    name_ = name;
  }

  void keep() { file_.reset(); }

 private:
  int folder_;
  std::string name_;
  base::Fd lock_;
  base::Fd file_;
};

class Taker {
 public:
  Taker(const Setup& setup, const Store& store, Index& index, OpenSet& set, LeftOut& left_out)
      : setup_(setup),
        store_(store),
        index_(index),
        set_(set),
        left_out_(left_out),
        host_(Tree::host(setup)),
        view_(Tree::view(setup)),
        draft_(store),
        pack_(draft_.file(), set.header, setup.quota_bytes) {}

  bool run(const std::vector<std::string>& barred, bool last) {
    for (auto& [path, note] : index_.notes) {
      if (note.changed) consider(path, note, barred);
    }
    keep_folders_that_cannot_go();
    const bool has_changes = !entries_.empty();
    if (has_changes) store(last);
    // Only now that nothing can fail do the notes forget the changes.
    for (Outcome& outcome : outcomes_) {
      outcome.note->settle(outcome.in_view);
      outcome.note->origin = std::move(outcome.origin);
    }
    index_.dirty = true;
    return has_changes;
  }

 private:
  struct Outcome {
    Note* note;
    Version in_view;
    std::optional<Version> origin;
  };

  void consider(const std::string& path, Note& note, const std::vector<std::string>& barred) {
    try {
      if (base::is_within_any(path, barred)) {
        left_out_.add(path, kIsBarred);
      } else if (left_out_.has(parent_of(path))) {
        left_out_.add(path);
      } else if (note.seen.kind == Kind::kOther) {
        left_out_.add(path, kIsSpecial);
      } else if (!left_out_.has(path) && add_entry(path, note)) {
        return;
      }
      outcomes_.push_back({&note, read_node(view_.spot(path)).version, note.origin});
    } catch (const base::Failure& failure) {
      if (!concerns_one_path(failure)) throw;
      left_out_.add(path, failure);
      outcomes_.push_back({&note, note.seen, note.origin});
    }
  }

  /// Returns false if the path is left out.
  bool add_entry(const std::string& path, Note& note) {
    Entry entry{.path = path};
    std::optional<Version> origin = note.origin;
    if (const Entry* earlier = note.pending ? last_staged(path) : nullptr) {
      entry.before =
          pack_.add(packed_content(store_.folder(), set_.chain->sets()[earlier->set].id, earlier->after));
    } else {
      Node host;
      entry.before =
          pack_.add([&](const Sink& sink) { return (host = read_node(host_.spot(path), sink)).version; });
      if (host.version.kind == Kind::kOther) {
        left_out_.add(path, kIsSpecial);
        return false;
      }
      entry.conflicting = note.conflicting || !is_as_expected(host, note);
      origin = entry.conflicting ? std::nullopt : std::optional(host.version);
    }
    entry.after = pack_.add([&](const Sink& sink) { return read_node(view_.spot(path), sink).version; });
    // File times lag behind the clock by up to one tick.
    constexpr std::int64_t kLongestTick = kSecond / 100;
    const std::int64_t mtime = entry.after.version.mtime;
    entry.has_time_of_write = mtime >= index_.began - kLongestTick && mtime <= now();
    const bool differs = !equivalent(entry.before.version, entry.after.version);
    if (!differs && !note.pending) origin = entry.after.version;
    outcomes_.push_back({&note, entry.after.version, std::move(origin)});
    if (differs) entries_.push_back(std::move(entry));
    return true;
  }

  /// The host has what the command started from, or still has what it had before a change that was dropped.
  static bool is_as_expected(const Node& host, const Note& note) {
    if (note.base.kind == Kind::kOther && !host.version.exists()) return true;
    if (equivalent(host.version, note.base)) return true;
    if (note.base.is_unread()) return note.host_stamp.equals(host.stamp);
    return note.origin && equivalent(host.version, *note.origin);
  }

  [[nodiscard]] const Entry* last_staged(const std::string& path) const {
    const auto history = set_.chain->paths().find(path);
    if (history == set_.chain->paths().end()) return nullptr;
    const Entry* last = history->second.back();
    return last->state == State::kStaged ? last : nullptr;
  }

  void keep_folders_that_cannot_go() {
    std::erase_if(entries_, [&](const Entry& entry) {
      return entry.before.version.is_folder() && !entry.after.version.is_folder() &&
             is_anything_left_out_on_host(entry.path);
    });
  }

  bool is_anything_left_out_on_host(const std::string& folder) {
    const bool found = std::ranges::any_of(left_out_.below(folder), [&](const std::string& path) {
      try {
        return examine(host_.spot(path)).version.exists();
      } catch (const base::Failure&) {
        return true;
      }
    });
    if (found) left_out_.add(folder, "that folder holds something which must stay");
    return found;
  }

  void store(bool last) {
    // The chain's file lists each entry once now, and once more in the journal of an apply.
    constexpr std::uint64_t kRecordBytes = 160;
    std::uint64_t bytes = pack_.finish() + kRecordBytes;
    for (const Entry& entry : entries_) bytes += 2 * (entry.path.size() + kRecordBytes);
    {
      const base::Fd lock = reserve_room(store_, *set_.chain, bytes, setup_.quota_bytes, last);
      draft_.rename(pack_name(set_.id));
    }
    set_.number = static_cast<std::uint32_t>(set_.chain->sets().size());
    set_.chain->add({.id = set_.id, .created = now(), .entries = std::move(entries_)});
    draft_.keep();
  }

  static constexpr const char* kIsBarred =
      "it could make the host run a program. To keep such a change, use the permit 'git', or for a home's "
      "files 'credentials'";
  static constexpr const char* kIsSpecial = "it is a socket or a device";

  const Setup& setup_;
  const Store& store_;
  Index& index_;
  OpenSet& set_;
  LeftOut& left_out_;
  Tree host_;
  Tree view_;
  Draft draft_;
  PackWriter pack_;
  std::vector<Entry> entries_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

bool take_set(const Setup& setup, const Store& store, Index& index, const std::vector<std::string>& barred,
              OpenSet& set, LeftOut& left_out, bool last) {
  if (std::ranges::none_of(index.notes, [](const auto& note) { return note.second.changed; })) return false;
  try {
    return Taker(setup, store, index, set, left_out).run(barred, last);
  } catch (const base::Failure& failure) {
    if (failure.os_error() != ENOSPC && failure.os_error() != EDQUOT) throw;
    throw no_room("the disk that holds Pinfold's state is full");
  }
}

}  // namespace pinfold::changes
