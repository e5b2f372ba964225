// What pinfold-changes remembers of a view. It is kept in the top layer's notes, so it goes with the layer
// into a snapshot and across a restart.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "isolation/changes/first_indexes.hpp"
#include "isolation/changes/tree.hpp"
#include "isolation/changes/version.hpp"

namespace pinfold::changes {

/// A path at which the view does not simply show the host's file.
struct Note {
  /// What the next change to the path starts from: the view at the last set, or else the host's file.
  Version base;
  /// The host's file from which the path's reported changes started. Unset if that is in conflict.
  std::optional<Version> origin;
  /// The host's file, when it was last known to be `base`.
  Stamp host_stamp;
  /// The view at the last look.
  Version seen;
  Stamp stamp;
  /// It has changed since the last set.
  bool changed = false;
  /// It is in a staged set, and so stays in view.
  bool pending = false;
  /// The command may not have seen `base`.
  bool conflicting = false;
  /// At the last look, nothing of the host's showed through below this path. So a name there that only the
  /// host has, and that has no note, was added by the host and not deleted by a command.
  bool closed = false;
  /// Some layer has this name. It is found anew at each look.
  bool in_layer = false;

  /// Then the view should follow the host.
  [[nodiscard]] bool is_settled() const { return !changed && !pending; }
  /// Takes `version` for what the view has, with nothing to report.
  void settle(const Version& version);

  static void fields(auto& self, auto& io) {
    io(self.base, self.origin, self.host_stamp, self.seen, self.stamp, self.changed, self.pending,
       self.conflicting, self.closed);
  }
};

using Notes = std::map<std::string, Note>;

inline auto notes_below(Notes& notes, const std::string& path) {
  return std::ranges::subrange(notes.lower_bound(first_below(path)), notes.lower_bound(end_below(path)));
}

class Index {
 public:
  /// From the newest layer that has one.
  explicit Index(const Setup& setup);

  /// Writes it atomically, if it is dirty.
  void save();
  /// The wall clock before the view last dropped its caches. It is stored apart, as it changes often.
  [[nodiscard]] std::int64_t since() const { return since_; }
  void set_since(std::int64_t since);

  std::string lineage;
  /// The chain that holds what is pending.
  std::string chain;
  /// When the first view of these layers began.
  std::int64_t began = 0;
  /// Paths in the view that this program was rewriting. What it left there is no change of the sandbox's.
  std::vector<std::string> unfinished;
  Notes notes;
  bool dirty = false;
  /// These are not stored.
  FirstIndexes first_indexes;

 private:
  void load(const std::string& bytes);

  int folder_ = -1;
  std::int64_t since_ = 0;
};

}  // namespace pinfold::changes
