// What the supervisor asks of pinfold-layers, and what that asks of the child which holds overlay's marks.
//
// The first packet from pinfold-layers is an `init::Event`: `Ready`, or the `Fault` that kept it from
// starting. After that each request gets one reply, with its ticket. Any request can be repeated, in case the
// helper died before it answered.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace pinfold::layers {

/// In a daemon's folder of layers, whatever has a name that starts with this is only waiting to be removed.
inline constexpr const char* kTrashPrefix = "trash-";

/// The words that the launcher starts the helper with.
struct Arguments {
  /// Followed by the kernel's id for this boot.
  static constexpr std::string_view kBoot = "boot=";
  /// Followed by the room that a copy or a merge must leave on the disk.
  static constexpr std::string_view kMinFree = "min_free=";
  /// Followed by the descriptor of the channel for overlay's marks. Without it they are user.overlay.*.
  static constexpr std::string_view kMarks = "marks=";
  /// The layers end with the daemon, so nothing need be synced.
  static constexpr std::string_view kTemporary = "temporary";
  /// It takes no request, but removes everything and exits.
  static constexpr std::string_view kEmpty = "empty";
};

/// Removes what earlier helpers left half made or half removed.
struct Sweep {};

/// Answered with a memory file that holds a `Listing`, and then the text of each of its records.
struct Load {
  /// The ids of the layers that this daemon has named start with this. Those are left out.
  std::string own_prefix;
};

/// Descriptor: a memory file with the text.
struct PutRecord {
  std::string name;
};

struct EraseRecord {
  std::string name;
};

/// Answered when the earlier changes to records would outlast a power cut.
struct SyncRecords {};

struct Remove {
  std::string layer;
};

struct Sync {
  std::string layer;
};

/// It also keeps any earlier `Sync` from marking that layer.
struct MarkUnsynced {
  std::string layer;
};

/// Makes one layer that looks as `stack` does, whatever lies below it.
struct Build {
  /// The oldest is first.
  std::vector<std::string> stack;
  std::string layer;
  /// It is a whole stack and is sealed, so its files can be linked and need not be copied.
  bool sealed = false;
  bool damaged = false;
};

struct Request {
  std::uint64_t ticket = 0;
  std::variant<Sweep, Load, PutRecord, EraseRecord, SyncRecords, Remove, Sync, MarkUnsynced, Build> body;
};

struct Reply {
  std::uint64_t ticket = 0;
  std::optional<base::Fault> fault{};
  /// What a layer that has been synced takes on the disk.
  std::optional<std::uint64_t> bytes{};
};

struct Listing {
  struct Record {
    std::string name;
    std::uint64_t size = 0;
  };
  struct Layer {
    std::string name;
    bool damaged = false;
    std::optional<std::uint64_t> bytes;
  };
  std::vector<Record> records;
  std::vector<Layer> layers;
};

/// What overlayfs notes about a folder, in extended attributes.
struct FolderMarks {
  /// Nothing in a lower layer shows through it.
  bool opaque = false;
  /// The name or the absolute path that it has in the lower layers, if it was renamed.
  std::string redirect;
  /// Overlayfs lists a folder's whiteouts as files if no other layer has that folder, unless it has the
  /// attribute "origin". This asks for an empty one, which names no file. It is never read back.
  bool has_whiteouts = false;
};

/// Descriptor: a folder in the store. It is answered by `MarksReply`.
struct MarksRequest {
  /// Unset: it only reads them.
  std::optional<FolderMarks> set;
};

using MarksReply = std::variant<FolderMarks, base::Fault>;

}  // namespace pinfold::layers
