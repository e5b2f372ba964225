// Which requests for code can have an interpreter that was started without them, and which can have the same.
#pragma once

#include <memory>
#include <string>

#include "policy/plan.hpp"

namespace pinfold::supervisor {

/// How to start an interpreter that takes a request's folder and most of its variables later.
struct Recipe {
  /// It has nothing of the call itself, and of the variables only those that are read at the start.
  policy::Plan plan;
  policy::Texts preload;
  /// It is equal for requests that one waiting interpreter could serve.
  std::string warmup_key;
  /// The same for a template. It is empty if there can be none.
  std::string template_key;
};

/// For a fresh sandbox. It is null if only a cold start gives the right result.
std::shared_ptr<const Recipe> recipe_for(const policy::Plan& plan, const policy::Caller& caller);

}  // namespace pinfold::supervisor
