// The body, which is the result as a model should read it, and the second truncation: a preview of a long
// one.
#pragma once

#include <cstdint>
#include <string>

#include "pinfold/result.hpp"
#include "supervisor/run/capture.hpp"

namespace pinfold::supervisor {

struct Body {
  /// The status, and what else must survive any preview.
  std::string summary;
  std::string output;

  [[nodiscard]] std::string whole() const { return summary + output; }
};

/// `result` has all but its body and its body's artifact.
Body render_body(const ExecResult& result, const Captured& out, const Captured& err);

/// The summary, a line on where the whole body went, and `preview_chars` of the output: half head, half tail.
std::string preview(const Body& body, std::uint64_t preview_chars, const ExecResult& result);

}  // namespace pinfold::supervisor
