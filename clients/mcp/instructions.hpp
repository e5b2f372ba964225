// What a model is told about its sandbox: where commands start, what they can reach, and their limits.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "clients/mcp/session.hpp"

namespace pinfold::mcp {

/// Any thread may use it.
class Instructions {
 public:
  explicit Instructions(Session& session) : session_(session) {}

  /// The facts come from the daemon, because the policy and the host decide them, not only the options.
  std::string text();
  /// Returns the facts once more if the sandbox is not as `text` said, as after a new policy.
  std::optional<std::string> take_correction();

 private:
  Session& session_;
  std::mutex mutex_;
  /// What the model last heard: unset before `text`, and empty if that could not give the facts.
  std::optional<std::string> told_;
};

}  // namespace pinfold::mcp
