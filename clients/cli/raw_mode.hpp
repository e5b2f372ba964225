// The user's terminal, while a command's own stands in for it. For any thread.
#pragma once

#include <termios.h>

#include <mutex>
#include <optional>
#include <string_view>

#include "pinfold/request.hpp"

namespace pinfold::cli {

/// Nothing if none of the three streams is a terminal that knows its size.
std::optional<TtySize> own_terminals_size();

class RawMode {
 public:
  /// Has every key passed on as it is typed. Does nothing if stdin is no terminal, or after `leave`.
  void enter();
  /// Hears what the command shows.
  void follow(std::string_view output);
  /// With `cut_short`, also undoes what a full-screen program had no time to.
  void leave(bool cut_short) noexcept;

 private:
  std::mutex mutex_;
  std::optional<termios> saved_;
  bool left_ = false;
  bool shown_ = false;
  bool on_other_screen_ = false;
};

}  // namespace pinfold::cli
