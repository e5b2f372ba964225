// Runs skopeo, buildah and the engines' commands, as the caller, and ends them if the caller gives up.
#pragma once

#include <csignal>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "clients/cli/image/scratch.hpp"
#include "pinfold/error.hpp"

namespace pinfold::image {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

/// Looks in $PATH, and with `sbin` also where an ordinary user's $PATH does not lead.
std::optional<std::string> find_tool(const std::string& name, bool sbin = false);
/// Throws with the Debian package's name if it is missing. `purpose` is such as "pulling an image".
std::string need_tool(const std::string& name, std::string_view purpose);

/// It is thrown once the tool has ended, so that unwinding removes the temporary files.
struct Interrupted {
  int signal = 0;
};

struct ToolRun {
  Words argv;
  /// If this is set, it gets both streams line by line. Otherwise stdout is the outcome's `output`.
  std::function<void(std::string_view)> on_line{};
  /// It is called about ten times a second.
  std::function<void()> on_tick{};
  /// A file that takes stdout instead.
  int output_file = -1;
};

struct ToolOutcome {
  bool ok = false;
  std::string output;
  /// They are safe for a terminal.
  std::deque<std::string> last_lines;

  [[nodiscard]] bool mentions(std::initializer_list<std::string_view> phrases) const;
  /// The message has `what`, the last lines and `remedy`, on lines of their own.
  [[nodiscard]] Error error(ErrorCode code, const std::string& what, std::string_view remedy = {}) const;
};

/// While one exists, the signals that would end this process interrupt `run` instead. There must be no other
/// thread.
class Tools {
 public:
  /// With `watch_stdout`, losing the reader of stdout is an interruption too.
  explicit Tools(bool watch_stdout);
  Tools(const Tools&) = delete;
  Tools& operator=(const Tools&) = delete;
  ~Tools();

  [[nodiscard]] const Scratch& scratch() const { return *scratch_; }
  /// Sets a variable for every later run.
  void set_variable(const std::string& name, const std::string& value) { variables_[name] = value; }
  /// Gives skopeo and buildah a temporary $XDG_RUNTIME_DIR, if this user has none that they can use.
  void stand_in_for_runtime_folder();
  ToolOutcome run(const ToolRun& run);

 private:
  [[nodiscard]] Words environment() const;
  void throw_if_interrupted();

  bool watch_stdout_;
  sigset_t old_mask_{};
  base::Fd signals_;
  std::map<std::string, std::string> variables_;
  std::optional<Scratch> scratch_;
};

}  // namespace pinfold::image
