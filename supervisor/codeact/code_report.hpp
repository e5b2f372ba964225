// What a piece of code says of its own end. It can say anything.
#pragma once

#include <optional>
#include <string>

#include "pinfold/result.hpp"
#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

struct CodeReport {
  /// JSON text.
  std::optional<std::string> result;
  std::optional<std::string> result_error;
  std::optional<Exception> exception;
  /// It has ended, and its context waits for more.
  bool stays = false;
  /// Threads that it started are still running.
  bool busy = false;

  /// When it ended, in seconds on the monotonic clock.
  std::optional<double> ended_at;

  /// Takes a message that is no tool call. Returns whether it says that the code is done.
  bool hear(const ParsedLine& message, std::string_view line);
};

}  // namespace pinfold::supervisor
