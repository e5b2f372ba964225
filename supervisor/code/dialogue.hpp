// The words between the loop and a model: the prompt, and the action in a reply.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pinfold/codeact.hpp"

namespace pinfold::supervisor {

struct Action {
  enum class Kind : std::uint8_t { kAnswer, kCode, kBroken };
  Kind kind = Kind::kAnswer;
  /// The code; the answer; or what is wrong with the reply, for the model.
  std::string text;
  /// As the model wrote it, in lower case.
  std::string language;
};

/// The first object of the protocol in `reply`, past any thoughts. With none, all of it is the answer, unless
/// it is empty or began such an object.
Action action_in(std::string_view reply);

/// `tools` are those that the policy lets the code call.
std::string default_prompt(const std::vector<Tool>& tools, bool react, bool variables_last,
                           double timeout_seconds);

}  // namespace pinfold::supervisor
