// A staged or tracked sandbox's link to the pinfold-changes that sees its view.
#pragma once

#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

class Sandbox;

// TODO: the rest of this.
class Stage {
 public:
  /// One is made for each build of the sandbox, once that is ready.
  Stage(Sandbox& /*sandbox*/, base::Fd /*channel*/) {}

  /// Makes a set of what has changed since the last one, while no call will: after a stop or a close, and
  /// before a snapshot. Nothing runs in the sandbox meanwhile. It never throws.
  loop::Task<void> take_leftovers(bool /*last*/) { co_return; }
  /// Nothing in the view waits to be applied, and its layers have grown enough to be worth replacing.
  [[nodiscard]] bool wants_new_layer() const { return false; }
};

}  // namespace pinfold::supervisor
