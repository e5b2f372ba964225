// `codeact.run`: the model's turns, and an execution for each piece of its code.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pinfold/codeact.hpp"
#include "supervisor/code/dialogue.hpp"
#include "supervisor/code/tools.hpp"
#include "supervisor/calls/job.hpp"

namespace pinfold::supervisor {

class AgentLoop final : public Job {
 public:
  /// Throws if the policy would refuse its code.
  AgentLoop(Services& services, Requester& requester, CodeActRequest request);

  /// Throws only before the model is first asked, or if the log cannot be written.
  loop::Task<CodeActResult> run();
  void stop(Status status) override;
  void resume() override;

 private:
  [[nodiscard]] ExecRequest request_for(Language language, std::string code) const;
  [[nodiscard]] policy::Plan decide() const;
  void begin();
  loop::Task<void> make_sandbox();
  loop::Task<void> close_sandbox();
  loop::Task<void> take_step();
  /// Empty if the loop has ended.
  loop::Task<std::optional<std::string>> ask_model();
  /// Returns the members of the step's last event.
  loop::Task<Json> run_code(Action action);
  Json take_outcome(ExecResult outcome);
  Json take_refusal(const Error& error);
  /// Runs a part of the loop, which then gets its stops, and has its refusal recorded.
  template <class Part>
  auto run_part(Part& part, Json asked) -> decltype(part.run());
  void say(std::string_view role, std::string content);
  void end(CodeActStatus status, std::string error);
  [[nodiscard]] bool ended() const { return stopped() || result_.status != CodeActStatus::kUnrecognised; }

  CodeActRequest request_;
  std::optional<std::string> own_sandbox_;
  /// For a piece of code, as the policy stood at the start.
  policy::Plan plan_;
  Step step_;
  loop::Timer deadline_;
  Job* part_ = nullptr;

  Json messages_ = Json::array();
  std::size_t message_bytes_ = 0;
  CodeActResult result_;
};

}  // namespace pinfold::supervisor
