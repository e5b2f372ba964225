// What the supervisor and pinfold-changes say to each other. Each request gets one reply. Both travel in a
// memfd, as they may be larger than a packet; only a helper that could not start sends a bare `init::Event`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/path_pattern.hpp"

namespace pinfold::changes {

/// The launcher gives this to the helper, on descriptor `kSetupFd` in a memfd. For a sandbox's helper that
/// has only `sets` and `quota_bytes`, and the one argument is the number of a channel. The rest comes there
/// once the views are mounted: a count with a second such memfd, whose descriptors are indexes, and then that
/// many descriptors, one to a packet.
struct Setup {
  /// A folder of the host's that the sandbox may write.
  struct Folder {
    /// On the host, with every link resolved.
    std::string real_path;
    bool is_workspace = false;
    /// The folder on the host, writable.
    std::int32_t host = -1;
    /// The overlay that the sandbox sees, without its covers. -1 for a helper that has no sandbox.
    std::int32_t view = -1;
    /// The overlay's own layers, oldest first.
    std::vector<std::int32_t> layers;
  };

  /// The caller's folder of change sets. Helpers with different ids share it.
  std::int32_t sets = -1;
  std::uint64_t quota_bytes = 0;
  /// Empty for a helper that only reads and discards.
  std::vector<Folder> folders;
  /// The "notes" of each layer, oldest first. Only the last may be written.
  std::vector<std::int32_t> notes;
  /// Real paths on the host. Nothing within the first is read, and nothing within either is written.
  std::vector<std::string> hidden_paths;
  std::vector<std::string> protected_paths;
  /// The wall clock just before the overlays were mounted, in nanoseconds.
  std::int64_t view_since = 0;
  /// Absolute. What they match is hidden too.
  std::vector<std::string> hidden_patterns{};

  [[nodiscard]] bool hides(const std::string& path) const {
    return base::is_within_any(path, hidden_paths) || base::matches_a_pattern(path, hidden_patterns);
  }
};

inline constexpr int kSetupFd = 3;

enum class State : std::uint8_t { kStaged, kApplied, kUndone, kDiscarded, kLast = kDiscarded };
enum class Change : std::uint8_t { kAdded, kModified, kDeleted, kLast = kDeleted };
enum class Type : std::uint8_t { kFile, kFolder, kLink, kPipe, kLast = kPipe };

/// What every set of one sandbox's is stored with.
struct Origin {
  /// The sets of one lineage build on each other. A fork or a restored sandbox starts a new one.
  std::string lineage;
  /// Empty for a fresh one.
  std::string sandbox;
  std::string profile;
  /// The supervisor's own text, from which it knows later where to apply the set.
  std::string place;
  /// Each set stands alone, and what is not applied leaves the view. Otherwise it stays in view, and a set
  /// includes what is still staged of those before it.
  bool tracked = false;
};

struct Summary {
  std::string id;
  State state = State::kStaged;
  /// Of the files that `List` gives.
  std::uint64_t added = 0;
  std::uint64_t modified = 0;
  std::uint64_t deleted = 0;
  std::uint64_t bytes = 0;
  double created_unix = 0;
  /// Its real path, or that of the first folder if there is no workspace.
  std::string workspace;
  Origin origin;
};

/// A folder is listed only if its mode or type changed, its mode is unusual, or nothing in it is listed.
struct File {
  /// Any bytes. It is relative in the workspace, and absolute in another folder.
  std::string path;
  Change change = Change::kAdded;
  /// These three are of the new file, or of the old one if it is deleted.
  Type type = Type::kFile;
  std::uint32_t mode = 0;
  std::uint64_t bytes = 0;
  /// In hex, of a file's content or a link's target. Empty if there is none.
  std::string sha256_before;
  std::string sha256_after;
  State state = State::kStaged;
};

// These two need a view. Nothing runs in the sandbox meanwhile.

/// Before a command, just after the launcher has dropped the overlays' caches. It makes the view show the
/// host's version of each file that is not waiting to be applied. Answered by `Done`.
struct Refresh {
  Origin origin;
  /// The wall clock before those caches were dropped.
  std::int64_t view_since = 0;
};

/// Makes a set of what has changed in the view since the last one. Answered by `Taken`.
struct Take {
  Origin origin;
  std::string id;
  /// Changes within these paths are left out. Each is as in `File`.
  std::vector<std::string> barred;
  /// Nothing will use the view after this.
  bool last = false;
};

/// Answered by `Sets`, newest first.
struct ListSets {
  std::optional<std::string> workspace;
  std::optional<std::string> sandbox;
  std::uint64_t most = 0;
};

/// What an apply or an undo would act on, as against all of a set. `kOwn` is only what was taken with the
/// set, without what it includes of earlier ones.
enum class Purpose : std::uint8_t { kShow, kApply, kUndo, kOwn, kLast = kOwn };

/// Answered by `Files`. For `kUndo` the files are described the way that the undo would change them.
struct List {
  std::string id;
  /// These files and what is in these folders; empty for all.
  std::vector<std::string> paths;
  Purpose purpose = Purpose::kShow;
  std::uint64_t offset = 0;
  std::uint64_t most = UINT64_MAX;
};

/// Answered by `Text`, which is always valid UTF-8.
struct Diff {
  std::string id;
  std::vector<std::string> paths;
  Purpose purpose = Purpose::kShow;
  /// Zero, or the `next_offset` of a page. It is no count of bytes.
  std::uint64_t offset = 0;
  std::uint64_t most_bytes = 0;
};

/// Applies or undoes, all or nothing. Answered by `Written`, or by `Conflict`.
struct Write {
  std::string id;
  std::vector<std::string> paths;
  Purpose purpose = Purpose::kApply;
  /// That of the `Files` which were judged. If it would now act on anything else, it is refused as busy.
  std::string digest;
};

/// Answered by `Written`.
struct Discard {
  std::string id;
};

/// Fails if even a small set could not be stored now. Answered by `Done`.
struct CheckRoom {};

using Request = std::variant<Refresh, Take, ListSets, List, Diff, Write, Discard, CheckRoom>;

struct Done {};

struct Taken {
  /// Unset if nothing has changed.
  std::optional<Summary> set;
  /// Sentences for the caller, on what was left out.
  std::vector<std::string> notices;
  /// Something in the view still waits to be applied, from this set or an earlier one.
  bool pending = false;
  /// How many files the view's layers hold, and how many bytes the writable one does. With nothing pending
  /// they are all waste.
  std::uint64_t layer_files = 0;
  std::uint64_t layer_bytes = 0;
};

struct Sets {
  std::vector<Summary> sets;
  /// A sentence for each set that cannot be read, which names it.
  std::vector<std::string> notices;
};

struct Files {
  Summary set;
  std::vector<File> files;
  std::uint64_t total = 0;
  /// It stands for all that the request selects, whatever the page.
  std::string digest;
};

struct Text {
  std::string text;
  std::uint64_t next_offset = 0;
  bool eof = false;
};

struct Written {
  Summary set;
  /// It was an undo that gave back a tree which the host once had.
  bool in_order = false;
};

struct Conflict {
  /// The first few, of `count`.
  std::vector<std::string> paths;
  std::uint64_t count = 0;
};

using Reply = std::variant<base::Fault, Done, Taken, Sets, Files, Text, Written, Conflict>;

}  // namespace pinfold::changes
