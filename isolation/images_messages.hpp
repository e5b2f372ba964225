// What the supervisor asks of a pinfold-images, which has one store, serves one request and exits.
//
// Each message is in a memory file, the first descriptor of a packet that holds "+". If the helper cannot be
// started, the only packet is an `init::Event` with the fault. It gives up when its channel closes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/stored_image.hpp"

namespace pinfold::images {

/// The words that the launcher starts the helper with.
struct Arguments {
  /// Followed by what the store's layers may take. Without it, nothing can be added.
  static constexpr std::string_view kQuota = "quota=";
  /// Followed by the room that must be left on the disk.
  static constexpr std::string_view kMinFree = "min_free=";
  /// The daemon is a user's, which cannot map the ids of a mount.
  static constexpr std::string_view kUnmapped = "unmapped";
  /// For `Save`, each followed by a descriptor: the sandbox's root, and the folder of its scratch folders.
  static constexpr std::string_view kRoot = "root=";
  static constexpr std::string_view kScratch = "scratch=";
};

/// Second descriptor: a socket that brings the archive. Answered by `Prepared`.
struct Import {
  std::string name;
};

/// Answered by `Prepared`.
struct Save {
  std::string name;
  /// The sandbox's image. Its digest is empty unless it is in this store, where its layers can be shared.
  base::StoredImage base;
};

/// Follows `Prepared`, once that is in the log. Until then the store is unchanged. Answered by `Listing`.
struct Commit {};

struct List {};

struct Remove {
  std::string name;
};

struct Prune {
  bool all = false;
};

/// Second descriptor: a socket that takes the archive. Answered by `Exported`.
struct Export {
  std::string name;
};

using Request = std::variant<Import, Save, Commit, List, Remove, Prune, Export>;

/// Any number of these may come before an answer.
struct Progress {
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;
};

struct Prepared {
  std::string digest;
  std::vector<std::string> notices;
};

struct Listing {
  struct Image {
    base::StoredImage image;
    std::vector<std::string> names;
    /// Its own, and those of the manifests and indexes that led to it.
    std::vector<std::string> digests;
    bool in_use = false;
  };
  std::vector<Image> images;
};

struct Removed {
  std::vector<std::string> digests;
  std::uint64_t freed_bytes = 0;
};

struct Exported {
  std::uint64_t bytes = 0;
};

using Reply = std::variant<base::Fault, Progress, Prepared, Listing, Removed, Exported>;

}  // namespace pinfold::images
