// Mounting a stack of layers. isolation/layer_layout.hpp says what a layer is.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/child.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {

/// The kernel copies or stacks only a mount that is attached. Such mounts are kept here, among the host's
/// mounts in the child's own namespace, and so are gone from it before a command starts.
class MountShelf {
 public:
  /// From here on the child's own proc file system is to be had only by its descriptor, `proc`.
  explicit MountShelf(int proc);

  /// Attaches `tree`, and returns it.
  base::Fd keep(base::Fd tree);
  /// The same, and returns its path in `folder`.
  std::string place(const base::Fd& tree);
  [[nodiscard]] const base::Fd& folder() const { return shelf_; }
  /// Mounts an overlay on the shelf, and returns it. `lower` has the topmost folder first. If `upper` is
  /// -1, it is read-only.
  base::Fd mount_overlay(const std::vector<int>& lower, int upper, int work, const std::string& options);
  /// A view of those folders alone, to read.
  base::Fd mount_view(const std::vector<int>& lower, bool privileged);

 private:
  std::string make_mount_point();

  int proc_;
  base::Fd shelf_;
  int count_ = 0;
};

class LayerStack {
 public:
  /// The caller's layers of these names, with the last made if it is new. Unless `users` is -1, the ids on
  /// the disk become those of that user namespace.
  LayerStack(const Launch& launch, MountShelf& shelf, const std::vector<std::string>& names, int users);
  /// One layer in memory, which holds `scratch_bytes`.
  LayerStack(const Launch& launch, MountShelf& shelf);

  /// The part of that name in each layer that has it, oldest first.
  [[nodiscard]] std::vector<base::Fd> find(const std::string& part) const;
  /// The same for their notes. The last layer's are made if they are missing.
  [[nodiscard]] std::vector<base::Fd> notes() const;
  /// Gives the last layer that part, unless it has it. Its top folder, which is the overlay's, gets the mode
  /// and the owner that it has in the layer below, or else these. Ids are as on the disk.
  void add(const std::string& part, mode_t mode, uid_t uid, gid_t gid) const;
  /// The part, stacked over the folders `below`, of which the topmost is first. The overlay does its own work
  /// with the current ids, which are `uid` and `gid` on the disk. Without `redirects`, a lower folder cannot
  /// be renamed.
  [[nodiscard]] base::Fd mount(const std::string& part, const std::vector<int>& below, uid_t uid, gid_t gid,
                               bool redirects = true) const;

 private:
  [[nodiscard]] std::string in_top(const std::string& name) const { return names_.back() + "/" + name; }
  void make_top() const;
  void make_folder(const std::string& path, mode_t mode, uid_t uid, gid_t gid) const;

  const Launch& launch_;
  MountShelf& shelf_;
  std::vector<std::string> names_;
  /// The folder of the layers, with the ids that are on the disk, and with the sandbox's.
  base::Fd plain_;
  base::Fd mapped_;
  /// What to add to an id for `plain_`. A layer in memory has the host's ids.
  uid_t shift_ = 0;
};

/// A sandbox's own stack: on disk, or in memory if it names no layer.
LayerStack own_layers(const Launch& launch, MountShelf& shelf, int users);

bool uses_scratch_folder(const Create& request, const layout::ScratchFolder& folder);

/// A folder that holds the scratch folders. `root` and `user` are the present ids of the sandbox's root and
/// user. One whose path is among those `in_image` is not made.
base::Fd mount_scratch(const Create& request, const LayerStack& layers, uid_t root, uid_t user,
                       const std::vector<std::string>& in_image = {});

}  // namespace pinfold::launcher
