// What a command's output shows of refusals that the kernel reports to the command alone.
#pragma once

#include <string_view>

namespace pinfold::supervisor {

struct Signs {
  /// It could not start a process or a thread.
  bool refused_fork = false;
  /// It could not change a file that is read-only or a mount point.
  bool refused_write = false;
  bool names_git = false;
  /// A mount had no id for its user, or for a file's.
  bool unmapped_id = false;

  /// Looks at the end of each piece alone, which is where an error is, so that a flood costs little.
  void look_at(std::string_view piece);
  [[nodiscard]] Signs with(const Signs& other) const {
    return {refused_fork || other.refused_fork, refused_write || other.refused_write,
            names_git || other.names_git, unmapped_id || other.unmapped_id};
  }
};

}  // namespace pinfold::supervisor
