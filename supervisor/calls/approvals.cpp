#include "supervisor/calls/approvals.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace pinfold::supervisor {

Approvals::Question::Question(Approvals& desk, std::uint32_t asker, Json shown, Answer answer)
    : desk_(desk), asker_(asker), shown_(std::move(shown)), answer_(std::move(answer)) {
  desk_.open_.push_back(this);
}

/// By today's policy, so that an approver who has been removed can no longer answer.
bool Approvals::may_answer(const policy::Policy& policy, const policy::Caller& approver,
                           const Question& question) {
  const policy::Profile* profile = policy.find(question.shown_.at("profile").get_ref<const std::string&>());
  return profile != nullptr && profile->approvers && profile->approvers->includes(approver) &&
         approver.uid != question.asker_;
}

Json Approvals::list(const policy::Policy& policy, const policy::Caller& approver) const {
  Json shown = Json::array();
  std::size_t room = kMaxQuestionBytes;
  std::size_t more = 0;
  for (const Question* question : open_) {
    if (!may_answer(policy, approver, *question)) continue;
    const std::size_t size = json_bytes(question->shown_);
    if (size > room) {
      ++more;
      continue;
    }
    room -= size;
    shown.push_back(question->shown_);
  }
  return {{"approvals", std::move(shown)}, {"more", more}};
}

void Approvals::answer(const policy::Policy& policy, const policy::Caller& approver, const std::string& id,
                       std::optional<std::string> rejection) {
  const auto found = std::ranges::find_if(
      open_, [&](const Question* question) { return question->shown_.at("approval") == id; });
  if (found != open_.end() && (*found)->asker_ == approver.uid)
    throw Error(ErrorCode::kPolicyDenied, "nobody may answer for their own call");
  if (found == open_.end() || !may_answer(policy, approver, **found)) {
    throw Error(
        ErrorCode::kNotFound,
        fmt::format("no approval '{:.64}' waits for you; it may have been answered, or have expired", id));
  }
  const Question& question = **found;
  open_.erase(found);
  question.answer_(std::move(rejection), approver);
}

}  // namespace pinfold::supervisor
