// Reads or makes one file, folder, link or pipe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "isolation/changes/tree.hpp"
#include "isolation/changes/version.hpp"

namespace pinfold::changes {

struct Node {
  Version version;
  Stamp stamp;
  std::uint64_t links = 0;
  std::uint64_t disk_bytes = 0;
};

/// Gets the parts of a file that are not zeros, in order, or a link's target.
using Sink = std::function<void(std::uint64_t offset, std::string_view bytes)>;
/// Gives some content to a sink, and returns the version that it was of.
using Source = std::function<Version(const Sink&)>;

/// This does not open it, so a file has no hash yet.
Node examine(const Spot& spot);
/// The hash is of the very bytes that the sink got.
Node read_node(const Spot& spot, const Sink& sink = {});
/// Examines it, and reads it only if that is needed to tell it from `other`.
Node read_if_alike(const Spot& spot, const Version& other);

/// What is no change in itself, but is kept when a file is replaced or brought back.
struct Attributes {
  struct Extended {
    std::string name;
    std::string value;

    static void fields(auto& self, auto& io) { io(self.name, self.value); }
  };

  /// Unset for the caller's own, whose number differs from one helper to the next.
  std::optional<std::uint32_t> owner;
  std::optional<std::uint32_t> group;
  std::vector<Extended> extended;
  std::int64_t mtime = 0;

  static void fields(auto& self, auto& io) { io(self.owner, self.group, self.extended, self.mtime); }
};

Attributes attributes_of(const Spot& spot);

/// Makes a node where there is none. A file is returned still open. A folder is left private and writable,
/// for `finish_folder` once it is filled.
base::Fd make_node(const Spot& spot, const Version& version, const Source& source,
                   const std::optional<Attributes>& attributes = {});
void finish_folder(const Spot& spot, const Version& version,
                   const std::optional<Attributes>& attributes = {});

void set_folder_mode(const Spot& spot, std::uint32_t mode);
void set_mtime(const Spot& spot, std::int64_t mtime);

void write_at(int file, std::uint64_t offset, std::string_view bytes, std::string_view path);
/// Shorter than `size` only at the file's end.
std::string read_at(int file, std::uint64_t offset, std::size_t size, std::string_view path);

}  // namespace pinfold::changes
