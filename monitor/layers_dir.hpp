// The state folder's "layers" and "changes". In "layers" are:
//
//   format      A symbolic link whose target is the version of all that is stored there.
//   images/     The stores of images, for every daemon. See isolation/image_layout.hpp.
//   kept/       The layers and records of the one shared daemon, which outlast it.
//   private-*/  Those of a private daemon. It holds a lock on the folder while it lives.
#pragma once

#include <string>

#include "base/fd.hpp"

namespace pinfold::monitor {

class LayersDir {
 public:
  /// Fails, having changed nothing there, if the layers have a format that it does not know.
  LayersDir(const std::string& state_dir, bool is_private);

  /// This daemon's own folder. Empty if the disk had no room for one.
  [[nodiscard]] const std::string& path() const { return path_; }

  /// Moves the folders of dead private daemons into this one's own as trash, which pinfold-layers removes.
  void adopt_leftovers() const noexcept;

 private:
  void make_private_folder();

  std::string parent_;
  std::string path_;
  base::Fd lock_;
};

}  // namespace pinfold::monitor
