// One request for approval, from its record to its answer's.
#pragma once

#include <optional>
#include <string>

#include "supervisor/exec/requester.hpp"
#include "supervisor/services.hpp"

namespace pinfold::supervisor {

class Confirmation {
 public:
  /// Records the request under `id`. `profile` says whom to ask. `details` have the "rule", and are shown
  /// with the plan; all but "base64" are recorded too.
  Confirmation(Services& services, Requester& requester, std::string id, const policy::Plan& plan,
               const policy::Profile& profile, const Json& details);
  Confirmation(const Confirmation&) = delete;
  Confirmation& operator=(const Confirmation&) = delete;

  /// `on_answer` is called from the loop, also when the question expires, and may destroy this.
  void ask(loop::Callback on_answer);
  [[nodiscard]] bool answered() const { return answered_; }
  /// Records the answer, and throws unless it is yes.
  void conclude();

 private:
  void take(std::optional<std::string> rejection, const policy::Caller* by);

  Services& services_;
  Requester& requester_;
  std::string id_;
  std::string approval_;
  std::string rule_;
  bool for_approvers_;
  double seconds_;
  Json shown_;
  loop::Callback on_answer_;
  loop::Timer timer_;
  std::optional<Approvals::Question> question_;
  std::optional<Asking> asking_;
  bool answered_ = false;
  std::optional<std::string> rejection_;
  Json approver_;
};

}  // namespace pinfold::supervisor
