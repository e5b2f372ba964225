// Writing a change set to the host, or taking it back: the policy judges it, the log records it, and the
// workspace's guard checks it as it would a direct command. Every apply and undo goes through here.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "policy/change_rules.hpp"
#include "supervisor/sandbox/changes_link.hpp"
#include "supervisor/sandbox/safeguards.hpp"

namespace pinfold::supervisor {

/// One apply or undo.
struct WriteOrder {
  [[nodiscard]] const char* method() const { return undo ? "changes.undo" : "changes.apply"; }
  [[nodiscard]] changes::Purpose purpose() const {
    return undo ? changes::Purpose::kUndo : changes::Purpose::kApply;
  }

  /// The id of its records.
  std::string id;
  policy::Caller caller;
  changes::Summary set;
  /// By the set's names for them. Empty for all.
  std::vector<std::string> paths{};
  bool undo = false;
  /// Nobody asked for it: it follows from a tracked workspace.
  bool tracked = false;
  /// The id of the call that made a tracked set, if one did.
  std::string call{};
};

/// What an order would write, and what the policy says to that.
struct Review {
  changes::Files files;
  policy::Verdict verdict;
};

/// A write that may have reached the host, in whole or in part.
class UnknownOutcome : public Error {
 public:
  UnknownOutcome(const WriteOrder& order, const Error& reason);
};

class HostWriter {
 public:
  /// `plan` is of today's policy. `held` is kept for as long as this is.
  HostWriter(Log& log, std::shared_ptr<const policy::Plan> plan, std::shared_ptr<ChangesLink> link,
             Safeguards& guard, std::shared_ptr<void> held)
      : log_(log), plan_(std::move(plan)), link_(std::move(link)), guard_(guard), held_(std::move(held)) {}

  /// One with helpers of its own, for whoever is at the other end of `connection`.
  static loop::Task<std::unique_ptr<HostWriter>> open(Helpers& helpers, Log& log, const WriteOrder& order,
                                                      int connection);

  /// Throws POLICY_DENIED if the policy denies it.
  loop::Task<Review> review(const WriteOrder& order);
  /// The same, given what `List` says of the order.
  loop::Task<Review> review(const WriteOrder& order, changes::Files files);
  /// The details of the question to an approver.
  loop::Task<Json> question(const WriteOrder& order, const Review& review);
  /// Writes exactly what was reviewed, or throws. Only after an `UnknownOutcome` can the host have changed.
  /// What the guard has to say is added to `notices`.
  loop::Task<changes::Summary> write(const WriteOrder& order, const Review& review,
                                     std::vector<std::string>& notices);

  [[nodiscard]] const std::shared_ptr<const policy::Plan>& plan() const { return plan_; }

 private:
  loop::Task<policy::Verdict> judge_whole_set(const WriteOrder& order);
  loop::Task<changes::Text> diff_of(const WriteOrder& order, std::vector<std::string> paths,
                                    std::size_t most_bytes);

  Log& log_;
  std::shared_ptr<const policy::Plan> plan_;
  std::shared_ptr<ChangesLink> link_;
  Safeguards& guard_;
  std::shared_ptr<void> held_;
};

/// Throws POLICY_DENIED if the plan's profile lets nothing be written.
void check_may_write(const policy::Plan& plan);
/// The members that each record of a set has.
Json set_record(const changes::Summary& set);
/// Those, and what the order adds.
Json order_record(const WriteOrder& order);
/// About how much work a pass over these files is.
loop::Effort effort_of(std::uint32_t owner, const std::vector<changes::File>& files);

}  // namespace pinfold::supervisor
