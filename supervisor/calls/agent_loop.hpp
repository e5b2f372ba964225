// `codeact.run`: the model's turns, and a command for each piece of its code.
#pragma once

#include "supervisor/calls/commands.hpp"
#include "supervisor/calls/sandbox_methods.hpp"

namespace pinfold::supervisor {

class CodeActMethods {
 public:
  CodeActMethods(Admission& admission, Commands& commands, SandboxMethods& sandboxes, Registry& registry,
                 Queue& queue, Log& log, Refusals& refusals)
      : admission_(admission),
        commands_(commands),
        sandboxes_(sandboxes),
        registry_(registry),
        queue_(queue),
        log_(log),
        refusals_(refusals) {}

  /// Throws only before the model is first asked, or if the log cannot be written.
  loop::Task<Json> run(Call& call, CodeActRequest request);

 private:
  class Loop;

  Admission& admission_;
  Commands& commands_;
  SandboxMethods& sandboxes_;
  Registry& registry_;
  Queue& queue_;
  Log& log_;
  Refusals& refusals_;
};

}  // namespace pinfold::supervisor
