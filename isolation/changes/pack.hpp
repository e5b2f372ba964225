// A set's own file, ID.set: a header that says where it came from, and then the content of its files, both
// before and after. Each content is a series of pieces with their offsets, so zeros take no space.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/fd.hpp"
#include "isolation/changes/node.hpp"
#include "isolation/changes_messages.hpp"

namespace pinfold::changes {

struct Header {
  /// The name of the chain that lists the set's files.
  std::string chain;
  std::int64_t created = 0;
  std::string workspace;
  /// Otherwise `workspace` is only the first of the folders, and no path is shown as relative to it.
  bool has_workspace = false;
  Origin origin;

  /// As the caller knows it.
  [[nodiscard]] std::string shown(const std::string& path) const;
  /// The reverse. It allows "." and needless slashes.
  [[nodiscard]] std::string absolute(const std::string& shown_path) const;

  static void fields(auto& self, auto& io) {
    io(self.chain, self.created, self.workspace, self.has_workspace, self.origin.lineage, self.origin.sandbox,
       self.origin.profile, self.origin.place, self.origin.tracked);
  }
};

/// A version, and where a pack holds its content.
struct Packed {
  Version version;
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  static void fields(auto& self, auto& io) { io(self.version, self.start, self.end); }
};

inline std::string pack_name(const std::string& id) { return id + ".set"; }

class PackWriter {
 public:
  /// It fails as busy rather than grow beyond `most_bytes`.
  PackWriter(int file, const Header& header, std::uint64_t most_bytes);

  /// Content that is there already is stored once.
  Packed add(const Source& source);
  /// Returns the file's size.
  std::uint64_t finish();

 private:
  int file_;
  std::uint64_t most_bytes_;
  std::uint64_t end_ = 0;
  std::uint64_t furthest_ = 0;
  std::uint64_t zeros_ = 0;
  std::map<std::pair<std::string, std::uint64_t>, Packed> stored_;
};

/// Throws `Unreadable`, or a failure with ENOENT.
Header read_header(int sets, const std::string& id);
/// The source fails if what it read does not have the version's hash.
Source packed_content(int sets, const std::string& id, const Packed& packed);
/// Leaves only the header.
void free_content(int sets, const std::string& id);

/// The failure of a `Take` that found no room.
base::Failure no_room(const std::string& reason);

}  // namespace pinfold::changes
