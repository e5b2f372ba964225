// The store in which buildah keeps base images and the layers of earlier builds.
#pragma once

#include <string>

#include "base/fd.hpp"
#include "clients/cli/image/tools.hpp"

namespace pinfold::image {

/// It is Pinfold's own, in the caller's cache folder. So the caller's own buildah and Podman images are never
/// touched, and it can use overlay where their store would copy every file for each step.
class BuildCache {
 public:
  /// Any number of builds may hold it at once.
  BuildCache(std::string buildah, Tools& tools);

  /// Returns the program, with the options that choose this store.
  [[nodiscard]] const Words& buildah() const { return buildah_; }
  /// The caller has no subordinate ids, so root is the only user that a build can have.
  [[nodiscard]] bool has_one_id() const { return has_one_id_; }
  /// Removes the containers that an interrupted build has left, unless another build may own them.
  void remove_containers();

  /// Throws if a build is under way.
  static void remove(Tools& tools);

 private:
  [[nodiscard]] bool lock_alone() const;

  Tools& tools_;
  std::string folder_;
  base::Fd lock_;
  Words buildah_;
  bool has_one_id_ = false;
};

}  // namespace pinfold::image
