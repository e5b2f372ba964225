// What a piece of code has shown, as a notebook would. The code can send anything, so all of it is bounded.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "pinfold/result.hpp"
#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {

class ShownOutputs {
 public:
  /// Begins one, from the members of an "output" message.
  void begin(const Json& fields);
  /// Adds a piece, in base64, to the latest one's content.
  void append(const Json& piece);
  /// Counts one whose message could not be read.
  void drop();
  /// Each has its whole content as `data`. Any that were left out get a notice.
  void move_to(ExecResult& result);

 private:
  void drop_if_unfinished();

  std::vector<CodeOutput> kept_;
  std::size_t described_bytes_ = 0;
  std::size_t content_bytes_ = 0;
  /// How much of the latest one's content is still to come.
  std::size_t awaited_bytes_ = 0;
  std::size_t dropped_ = 0;
};

}  // namespace pinfold::supervisor
