#include "supervisor/exec/confirmation.hpp"

#include <fmt/format.h>

#include "supervisor/audit/records.hpp"
#include "supervisor/ids.hpp"
#include "supervisor/rpc/exec_json.hpp"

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

}  // namespace

Confirmation::Confirmation(Services& services, Requester& requester, std::string id, const policy::Plan& plan,
                           const policy::Profile& profile, const Json& details)
    : services_(services),
      requester_(requester),
      id_(std::move(id)),
      approval_(random_id()),
      rule_(details.at("rule")),
      for_approvers_(profile.approvers.has_value()),
      seconds_(profile.approval_seconds),
      shown_(approval_json(plan)) {
  shown_.update(details);
  shown_["id"] = id_;
  shown_["approval"] = approval_;
  shown_["caller"] = caller_json(requester.caller());
  shown_["expires_unix"] = loop::unix_now() + seconds_;
  if (json_bytes(shown_) > kMaxQuestionBytes)
    throw Error(ErrorCode::kTooLarge, "the call is too large to be shown for approval");
  services.log.require(audit::kApprovalRequest, id_, [&] {
    Json record = plan_record(requester.caller(), plan);
    record.update(details);
    record.erase("base64");
    if (details.contains("tool")) record.erase("code");  // Its command's record has that.
    record["approval"] = approval_;
    return record;
  });
}

void Confirmation::ask(loop::Callback on_answer) {
  on_answer_ = std::move(on_answer);
  timer_.at(loop::after(seconds_),
            [this] { take(fmt::format("no answer came in {} s", seconds_), nullptr); });
  if (!for_approvers_) {
    asking_.emplace(requester_, "approval.request", std::move(shown_),
                    [this](const Json& reply) { take(rejection_in(reply), &requester_.caller()); });
    return;
  }
  Json notice;
  for (const char* key : {"approval", "rule", "expires_unix"}) notice[key] = shown_[key];
  requester_.notify("approval.pending", std::move(notice));
  question_.emplace(services_.approvals, requester_.caller().uid, std::move(shown_),
                    [this](std::optional<std::string> rejection, const policy::Caller& by) {
                      take(std::move(rejection), &by);
                    });
}

void Confirmation::take(std::optional<std::string> rejection, const policy::Caller* by) {
  if (std::exchange(answered_, true)) return;
  rejection_ = std::move(rejection);
  if (by != nullptr) approver_ = caller_json(*by);
  timer_.at(loop::Clock::now(), on_answer_);
}

void Confirmation::conclude() {
  services_.log.require(audit::kApprovalAnswer, id_, [this] {
    Json record{{"approval", approval_}, {"decision", rejection_ ? "reject" : "approve"}};
    if (rejection_) record["reason"] = *rejection_;
    if (!approver_.is_null()) record["approver"] = approver_;
    return record;
  });
  if (rejection_) throw Error(ErrorCode::kUserRejected, fmt::format("{}, and {}", rule_, *rejection_));
}

}  // namespace pinfold::supervisor
