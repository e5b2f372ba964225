// Requests for approval, from each one's record to its answer's; and the methods by which a profile's
// approvers answer.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/calls/call.hpp"

namespace pinfold::supervisor {

class Approvals {
 public:
  /// What is to be approved.
  struct Request {
    /// The id of the call's records.
    std::string id;
    const policy::Plan& plan;
    /// It says whom to ask.
    const policy::Profile& profile;
    /// They have the "rule", and are shown with the plan. All but "base64", "files" and "diff" are recorded
    /// too.
    Json details;
    loop::Effort effort;
  };

  Approvals(Log& log, const policy::Shared& policy) : log_(log), policy_(policy) {}

  /// Returns once the answer is yes, or `cancel` is requested. Otherwise it throws.
  loop::Task<void> confirm(Requester& requester, Request request, loop::Cancellation& cancel);

  /// How many questions wait for an answer.
  [[nodiscard]] std::size_t waiting() const { return waiting_; }

  loop::Task<Json> list(Call& call, protocol::Empty params);
  /// To anyone who is neither its approver nor its asker, a question is NOT_FOUND.
  Json answer(Call& call, const protocol::ApprovalAnswerParams& params);

 private:
  struct Answer {
    std::optional<std::string> rejection;
    /// It is null if nobody answered.
    Json approver;
    /// The approver's own words.
    std::optional<std::string> reason{};
  };
  /// A question that waits for approvers.
  struct Open {
    std::string approval;
    std::string profile;
    std::uint32_t asker = 0;
    Json shown;
    std::size_t bytes = 0;
    std::optional<Answer> answer;
    loop::Signal changed;
  };

  static Json answer_record(const std::string& approval, const Answer& answer);
  static loop::Task<std::optional<Answer>> ask_caller(Requester& requester, Json shown, double seconds,
                                                      loop::Cancellation& cancel);
  loop::Task<std::optional<Answer>> ask_approvers(Requester& requester, std::shared_ptr<Open> question,
                                                  double seconds, loop::Cancellation& cancel);
  [[nodiscard]] bool may_answer(const policy::Caller& approver, const Open& question) const;

  Log& log_;
  const policy::Shared& policy_;
  /// The oldest is first.
  std::list<std::shared_ptr<Open>> open_;
  std::size_t waiting_ = 0;
};

/// What an approver sees of a plan.
Json approval_json(const policy::Plan& plan);

}  // namespace pinfold::supervisor
