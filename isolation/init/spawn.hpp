// From a `Program` to a running process. The caller's environment takes effect here, at the final execve.
#pragma once

#include <string>

#include "base/fd.hpp"
#include "isolation/init/user.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// Commands and file transfers have this umask. Init itself has none, as it also makes files for commands
/// that have their own.

/// Starts a detached thread in init, and returns 0 or an errno.
int start_thread(void* (*work)(void*), void* argument);

/// Makes commands likelier victims of the OOM killer than init. A child cannot open its own setting before
/// its exec, being as undumpable as init, so init raises its own around the spawn and the child inherits it.
class OomBias {
 public:
  OomBias();
  void raise() const;
  void restore() const noexcept;

 private:
  base::Fd file_;
  std::string own_;
};

struct Stdio {
  base::Fd input;
  base::Fd output;
  base::Fd errors;
  base::Fd script;
  base::Fd channel;
  base::Fd template_image;
  /// The first three are to be its controlling terminal.
  bool terminal = false;
};

struct Spawned {
  pid_t pid = 0;
  /// This is 0 unless the program could not be started.
  int os_error = 0;
};

/// The process gets a session of its own, default signals and no descriptor but `stdio`.
/// `ruleset` is for Landlock, or -1. `oom_bias` is null in a reaper, which has inherited the bias.
Spawned spawn_program(const Program& program, mode_t umask, const Stdio& stdio,
                      const std::optional<User>& user, int ruleset, const OomBias* oom_bias);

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
