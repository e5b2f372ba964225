// What becomes of a fresh sandbox's layer. A folder is costly to make and remove on a disk, so the three that
// lie above the scratch folders serve the caller's next spare. No sandbox ever sees those.
//
// A scratch folder never serves twice, even if it is untouched: a command may have passed a descriptor of it,
// or a watch on it, to a process that outlives the sandbox.
#pragma once

#include <map>
#include <string>

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

class FreshLayers {
 public:
  explicit FreshLayers(const Shared& shared) : shared_(shared) {}

  /// If that caller has an emptied layer, this gives it the name that the spare's is to have.
  void provide(const Create& spare, uid_t caller);
  /// Empties or removes the layer of a sandbox that has gone, if that holds little more than it began with.
  /// If it returns false, some of the layer may be gone, and the rest is left to pinfold-layers.
  bool take_back(const Create& request, uid_t caller);
  void remove_all();

 private:
  const Shared& shared_;
  /// The path of each emptied layer, by its caller.
  std::multimap<uid_t, std::string> emptied_;
};

}  // namespace pinfold::launcher
