#include "supervisor/calls/approvals.hpp"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "audit/record.hpp"
#include "base/utf8.hpp"
#include "protocol/views.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

std::optional<std::string> rejection_in(const Json& reply) {
  if (reply.is_null()) return failure_in(reply);
  if (failure_in(reply)) return "the client answered approval.request with an error";
  const Json& result = reply.at("result");
  const Json decision = result.is_object() ? result.value("decision", Json()) : Json();
  if (decision == "approve") return std::nullopt;
  return decision == "reject" ? "it was rejected"
                              : R"(the answer's decision was neither "approve" nor "reject")";
}

/// One of only white space is none.
std::optional<std::string> reason_among(const std::optional<std::string>& text) {
  constexpr std::size_t kLongestReason = 16 << 10;
  if (!text || text->find_first_not_of(" \t\r\n") == std::string::npos) return std::nullopt;
  return std::string(base::first_chars(*text, kLongestReason));
}

std::optional<std::string> reason_in(const Json& reply) {
  const Json::json_pointer where("/result/reason");
  if (!reply.contains(where) || !reply.at(where).is_string()) return std::nullopt;
  return reason_among(reply.at(where).get<std::string>());
}

}  // namespace

Json approval_json(const policy::Plan& plan) {
  Json shown = protocol::for_approver(plan.request);
  shown["writes"] = name_of(plan.effective_writes());
  if (plan.stored_image) shown["image_digest"] = plan.stored_image->digest;
  // The operator's values are for commands, not for whoever is asked.
  shown["env_set"] = Json::array();
  for (const auto& variable : plan.profile->env.set) {
    if (shown["env"].erase(variable.name) > 0) shown["env_set"].push_back(variable.name);
  }
  return shown;
}

Json Approvals::answer_record(const std::string& approval, const Answer& answer) {
  Json record{{"approval", approval}, {"decision", answer.rejection ? "reject" : "approve"}};
  if (const auto& reason = answer.rejection ? answer.rejection : answer.reason) record["reason"] = *reason;
  if (!answer.approver.is_null()) record["approver"] = answer.approver;
  return record;
}

loop::Task<void> Approvals::confirm(Requester& requester, Request request, loop::Cancellation& cancel) {
  const policy::Caller& caller = requester.caller();
  const double seconds = request.profile.approval_seconds;
  const auto question = std::make_shared<Open>(random_id(), request.profile.name, caller.uid);
  co_await loop::offload(request.effort, [&] {
    question->shown = approval_json(request.plan);
    question->shown.update(request.details);
    question->shown.update({{"id", request.id},
                            {"approval", question->approval},
                            {"caller", caller_json(caller)},
                            {"expires_unix", loop::unix_now() + seconds}});
    if (request.profile.require_reason) question->shown["needs_reason"] = true;
    question->bytes = json_text(question->shown).size();
  });
  if (question->bytes > kMaxQuestionBytes)
    throw Error(ErrorCode::kTooLarge, "the call is too large to be shown for approval");
  co_await log_.require(
      audit::kApprovalRequest, request.id,
      [&] {
        Json record = plan_record(caller, request.plan);
        record.update(request.details);
        for (const char* content : {"base64", "files", "diff"}) record.erase(content);
        if (request.details.contains("tool")) record.erase("code");  // Its command's record has that.
        record["approval"] = question->approval;
        return record;
      },
      request.effort);

  if (cancel.deadline && *cancel.deadline <= loop::Clock::now()) cancel.request(Status::kTimedOut);
  if (cancel.requested()) co_return;
  std::optional<Answer> answer;
  ++waiting_;
  std::shared_ptr<void> counted(nullptr, [this](void*) { --waiting_; });
  if (request.profile.approvers) {
    answer = co_await ask_approvers(requester, question, seconds, cancel);
  } else {
    answer = co_await ask_caller(requester, std::move(question->shown), seconds, cancel);
  }
  counted.reset();
  if (cancel.requested()) co_return;
  if (!answer) answer = Answer{fmt::format("no answer came in {} s", seconds)};

  const std::optional<std::string>& rejection = answer->rejection;
  const loop::Effort effort{caller.uid, rejection ? rejection->size() : 0};
  co_await log_.require(
      audit::kApprovalAnswer, request.id, [&] { return answer_record(question->approval, *answer); }, effort);
  if (rejection)
    throw Error(ErrorCode::kUserRejected,
                fmt::format("{}, and {}", request.details.at("rule").get<std::string>(), *rejection));
}

loop::Task<std::optional<Approvals::Answer>> Approvals::ask_caller(Requester& requester, Json shown,
                                                                   double seconds,
                                                                   loop::Cancellation& cancel) {
  const std::shared_ptr<Question> question = requester.ask("approval.request", std::move(shown));
  co_await cancel.wait(question->changed, [&question] { return question->reply.has_value(); }, seconds);
  if (!question->reply) co_return std::nullopt;
  Answer answer{rejection_in(*question->reply), caller_json(requester.caller()), reason_in(*question->reply)};
  if (answer.rejection && answer.reason) *answer.rejection += ": " + *answer.reason;
  co_return answer;
}

loop::Task<std::optional<Approvals::Answer>> Approvals::ask_approvers(Requester& requester,
                                                                      std::shared_ptr<Open> question,
                                                                      double seconds,
                                                                      loop::Cancellation& cancel) {
  const Json& shown = question->shown;
  requester.notify("approval.pending", protocol::to_json(protocol::ApprovalPendingParams{
                                           .approval = question->approval,
                                           .rule = shown.at("rule"),
                                           .expires_unix = shown.at("expires_unix")}));
  open_.push_back(question);
  co_await cancel.wait(question->changed, [&question] { return question->answer.has_value(); }, seconds);
  open_.remove(question);
  co_return question->answer;
}

/// It goes by today's policy, so that an approver who has been removed can no longer answer.
bool Approvals::may_answer(const policy::Caller& approver, const Open& question) const {
  const policy::Profile* profile = policy_->find(question.profile);
  return profile != nullptr && profile->approvers && profile->approvers->includes(approver) &&
         approver.uid != question.asker;
}

loop::Task<Json> Approvals::list(Call& call, protocol::Empty /*params*/) {
  co_await call.await_client();
  protocol::ApprovalListResult result;
  std::vector<std::shared_ptr<const Open>> listed;
  loop::Effort effort{call.caller().uid};
  for (const auto& question : open_) {
    if (!may_answer(call.caller(), *question)) continue;
    if (effort.bytes + question->bytes > kMaxQuestionBytes) {
      ++result.more;
      continue;
    }
    effort.bytes += question->bytes;
    listed.emplace_back(question);
  }
  const auto room = call.expect_reply(effort.bytes);
  co_await loop::offload(effort, [&] {
    for (const auto& question : listed) result.approvals.push_back(question->shown);
  });
  co_return protocol::to_json(std::move(result));
}

Json Approvals::answer(Call& call, const protocol::ApprovalAnswerParams& params) {
  if (params.decision != "approve" && params.decision != "reject")
    invalid(R"(decision must be "approve" or "reject")");
  const auto found = std::ranges::find(open_, params.approval, &Open::approval);
  if (found != open_.end() && (*found)->asker == call.caller().uid)
    throw Error(ErrorCode::kPolicyDenied, "nobody may answer for their own call");
  if (found == open_.end() || !may_answer(call.caller(), **found)) {
    throw Error(ErrorCode::kNotFound,
                fmt::format("no approval '{:.64}' waits for you; it may have been answered, or have expired",
                            params.approval));
  }
  const std::optional<std::string> reason = reason_among(params.reason);
  const policy::Profile& profile = *policy_->find((*found)->profile);
  if (params.decision == "approve" && !reason && profile.require_reason)
    invalid(profile.cite("require_reason") + " asks for a reason with each approval (--reason TEXT)");
  const std::shared_ptr<Open> question = std::move(*found);
  open_.erase(found);
  question->answer = {.approver = caller_json(call.caller()), .reason = reason};
  if (params.decision == "reject")
    question->answer->rejection = "an approver rejected it" + (reason ? ": " + *reason : "");
  question->changed.notify();
  return Json::object();
}

}  // namespace pinfold::supervisor
