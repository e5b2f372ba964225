// The file systems that a sandbox can write to, and which of its mounts lead to each.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/meter_messages.hpp"
#include "isolation/mount_table.hpp"

namespace pinfold::meter {

struct Disk {
  /// As in `DiskReading`.
  std::string folder;
  base::Fd file;
  /// As "major:minor". It is empty for the disk of the layers.
  std::string device;
  /// The kernel counts the pages that a process dirties there, apart from all else that it writes.
  bool counts_pages = false;
  Room room;
};

class Disks {
 public:
  Disks(std::span<const base::Fd> layers, const std::vector<std::string>& host_folders);

  /// A running sandbox gets new mounts when its paths are covered.
  void read_mounts();
  /// The index of the disk that a mount of the sandbox writes to.
  [[nodiscard]] std::optional<std::size_t> behind(std::uint64_t mount) const;
  [[nodiscard]] bool is_layer(std::uint64_t mount) const { return has_layers_ && behind(mount) == 0U; }
  /// The same for a path in the sandbox.
  [[nodiscard]] bool is_in_layer(std::string_view path) const;

  /// That of the layers comes first, if the sandbox has any.
  std::vector<Disk> all;

 private:
  void list_mounts();
  void add(std::string folder, base::Fd file, std::string device);
  void add_mounts_of(const std::string& host_folder);

  bool has_layers_;
  /// Only those that can be written.
  std::vector<MountEntry> mounts_;
  std::map<std::uint64_t, std::size_t> behind_;
};

}  // namespace pinfold::meter
