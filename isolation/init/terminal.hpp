#pragma once

#include "base/fd.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// A new pseudo-terminal, from the devpts that the sandbox has. It belongs to whoever init acts as.
class Terminal {
 public:
  explicit Terminal(Size size);

  [[nodiscard]] int master() const { return master_.get(); }
  [[nodiscard]] base::Fd open_slave() const;

 private:
  base::Fd master_;
  /// Kept open, or the master would read as ended whenever the command had closed its own.
  base::Fd slave_;
};

}  // namespace pinfold::init
