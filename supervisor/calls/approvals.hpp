// The questions that wait for a profile's approvers.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "policy/policy.hpp"
#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {

/// It must fit in a line, with its envelope.
inline constexpr std::size_t kMaxQuestionBytes = 15 << 20;

class Approvals {
 public:
  /// Gets why it is rejected, if it is; and who said so.
  using Answer = std::function<void(std::optional<std::string>, const policy::Caller&)>;

  /// Open while it lives, until it is answered.
  class Question {
   public:
    /// `shown` has its id as "approval", and its "profile".
    Question(Approvals& desk, std::uint32_t asker, Json shown, Answer answer);
    Question(const Question&) = delete;
    Question& operator=(const Question&) = delete;
    ~Question() { desk_.open_.remove(this); }

   private:
    friend class Approvals;
    Approvals& desk_;
    std::uint32_t asker_;
    Json shown_;
    Answer answer_;
  };

  /// {approvals, more}: those that `approver` may answer, oldest first, as many as fit a line.
  [[nodiscard]] Json list(const policy::Policy& policy, const policy::Caller& approver) const;
  /// To anyone who is neither its approver nor its asker, a question is NOT_FOUND.
  void answer(const policy::Policy& policy, const policy::Caller& approver, const std::string& id,
              std::optional<std::string> rejection);

 private:
  static bool may_answer(const policy::Policy& policy, const policy::Caller& approver,
                         const Question& question);

  std::list<Question*> open_;
};

}  // namespace pinfold::supervisor
