// Which limits the container engine can enforce. It is asked before each container is planned, as it may have
// been replaced, so that the plan that is approved and recorded is the one that is enforced.
#pragma once

#include <memory>
#include <optional>

#include "policy/plan.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/helper_link.hpp"

namespace pinfold::supervisor {

class EngineLimits {
 public:
  explicit EngineLimits(Helpers& helpers) : helpers_(helpers) {}

  /// Returns `host` with what the engine lacks, or nothing if it lacks none or the call is cancelled. Throws
  /// if the engine cannot be asked.
  loop::Task<std::optional<policy::Unavailable>> add_to(const policy::Unavailable& host,
                                                        loop::Cancellation& cancel);

 private:
  struct Question {
    loop::Subscription asking;
    std::optional<launcher::Reply> reply;
    loop::Signal answered;
  };

  /// All the calls that come while a question is open share its answer.
  std::shared_ptr<Question> open_question();

  Helpers& helpers_;
  std::shared_ptr<Question> last_;
};

}  // namespace pinfold::supervisor
