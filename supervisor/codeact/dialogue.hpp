// The words between the loop and a model: the prompt, and the action in a reply.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pinfold/codeact.hpp"

namespace pinfold::supervisor {

struct Action {
  enum class Kind : std::uint8_t { kAnswer, kCode };
  Kind kind = Kind::kAnswer;
  /// The code or the answer.
  std::string text;
  /// As the model wrote it, in lower case.
  std::string language;
};

/// The first object of the protocol in `reply`. With none, all of it is the answer.
Action action_in(std::string_view reply);

/// `tools` are those that the policy lets the code call.
std::string default_prompt(const std::vector<Tool>& tools, bool react, bool variables_last,
                           double timeout_seconds);

}  // namespace pinfold::supervisor
