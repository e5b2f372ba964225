#include "supervisor/sandbox/host_writer.hpp"

#include <algorithm>
#include <exception>
#include <set>

#include <fmt/format.h>

#include "base/quoted_path.hpp"
#include "protocol/codec.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/sandbox/change_place.hpp"
#include "supervisor/sandbox/change_text.hpp"
#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {
namespace {

using policy::Permission;

constexpr std::size_t kBytesForAFile = 256;
constexpr std::size_t kFilesInAQuestion = 1000;
constexpr std::size_t kDiffBytesInAQuestion = 512 << 10;

/// A file that has given way to a folder is deleted too.
bool is_deletion(const changes::File& file) {
  return file.change == changes::Change::kDeleted ||
         (!file.sha256_before.empty() && file.sha256_after.empty());
}

policy::ChangedPath path_to_judge(const changes::File& file, bool deleted) {
  return {.path = file.path,
          .deleted = deleted,
          .is_folder = file.type == changes::Type::kFolder && file.sha256_before.empty(),
          .is_link = file.type == changes::Type::kLink};
}

/// Whether an undo of the whole set has deleted this file, or would.
bool is_deleted_by_undo(const changes::File& file) {
  return file.change == changes::Change::kAdded &&
         (file.state == changes::State::kApplied || file.state == changes::State::kUndone);
}

/// An approver hears of each reason, as one answer covers them all.
void tighten(policy::Verdict& verdict, Permission action, const std::string& rule) {
  if (action == Permission::kAllow || action < verdict.action) return;
  if (action > verdict.action) verdict.rule.clear();
  verdict.action = action;
  if (verdict.rule.find(rule) == std::string::npos) verdict.rule += (verdict.rule.empty() ? "" : "; ") + rule;
}

}  // namespace

UnknownOutcome::UnknownOutcome(const WriteOrder& order, const Error& reason)
    : Error(
          reason.code(),
          fmt::format(
              "it is unknown whether change set {0} was {1} ({2}). To find out, use changes.list or `pinfold "
              "changes list {0}`. If that shows the old state, {3} it again, which also mends a write that "
              "stopped halfway",
              order.set.id, order.undo ? "undone" : "applied", reason.what(),
              order.undo ? "undo" : "apply")) {}

void check_may_write(const policy::Plan& plan) {
  if (plan.profile->writes == Permission::kDeny)
    throw Error(ErrorCode::kPolicyDenied, plan.profile->cite("writes") + " denies writes");
}

Json set_record(const changes::Summary& set) {
  const ChangeSetInfo info = info_of(set);
  Json record{{"changes", set.id}, {"workspace", info.workspace}, {"profile", info.profile}};
  if (info.sandbox) record["sandbox"] = *info.sandbox;
  return record;
}

Json order_record(const WriteOrder& order) {
  Json record = set_record(order.set);
  for (const std::string& path : order.paths) record["paths"].push_back(base::quote_path(path));
  if (order.tracked) record["tracked"] = true;
  if (!order.call.empty()) record["exec"] = order.call;
  return record;
}

loop::Effort effort_of(std::uint32_t owner, const std::vector<changes::File>& files) {
  return {owner, files.size() * kBytesForAFile};
}

loop::Task<std::unique_ptr<HostWriter>> HostWriter::open(Helpers& helpers, Log& log, const WriteOrder& order,
                                                         int connection) {
  std::shared_ptr<const policy::Plan> plan = plan_for_set(helpers.policy, order.caller, order.set);
  check_may_write(*plan);
  const auto guard = std::make_shared<Safeguards>(helpers, log, *plan, connection);
  guard->about = [about = call_record(order.caller, *plan->policy, set_record(order.set))] { return about; };
  std::optional<launcher::Create> place = create_message(*plan);
  std::shared_ptr<ChangesLink> link =
      co_await ChangesLink::open(helpers, order.caller.uid, connection, std::move(place));
  co_return std::make_unique<HostWriter>(log, std::move(plan), std::move(link), *guard, guard);
}

loop::Task<Review> HostWriter::review(const WriteOrder& order) {
  changes::Request list = changes::List{.id = order.set.id, .paths = order.paths, .purpose = order.purpose()};
  changes::Files files = co_await link_->ask<changes::Files>(std::move(list));
  co_return co_await review(order, std::move(files));
}

loop::Task<Review> HostWriter::review(const WriteOrder& order, changes::Files files) {
  const policy::Profile& profile = *plan_->profile;
  Review review{std::move(files), {}};
  const std::vector<changes::File>& listed = review.files.files;
  if (listed.size() != review.files.total)
    throw Error(ErrorCode::kInternalError, "the change set was listed only in part");
  if (!profile.change_rules.empty()) {
    co_await loop::offload(effort_of(order.caller.uid, listed), [&] {
      std::vector<policy::ChangedPath> paths;
      paths.reserve(listed.size());
      for (const changes::File& file : listed) paths.push_back(path_to_judge(file, is_deletion(file)));
      review.verdict = policy::judge_changes(profile, review.files.set.workspace, paths);
    });
  }
  const auto counts = [](const policy::ChangeRule& rule) { return rule.max_deleted.has_value(); };
  // A tracked set is judged whole to begin with.
  if (!order.tracked && std::ranges::any_of(profile.change_rules, counts) &&
      std::ranges::any_of(listed, is_deletion)) {
    const policy::Verdict whole = co_await judge_whole_set(order);
    tighten(review.verdict, whole.action, whole.rule);
    for (const std::string& warning : whole.warned) {
      if (std::ranges::count(review.verdict.warned, warning) == 0) review.verdict.warned.push_back(warning);
    }
  }
  // That setting is not about what commands write, which is all that a tracked workspace applies.
  if (!order.tracked && profile.writes == Permission::kConfirm)
    tighten(review.verdict, profile.writes, profile.cite("writes") + " asks for confirmation of each write");
  if (review.verdict.action == Permission::kDeny) throw Error(ErrorCode::kPolicyDenied, review.verdict.rule);
  co_return review;
}

/// Deletions count over the whole set, or it could be applied a few at a time.
loop::Task<policy::Verdict> HostWriter::judge_whole_set(const WriteOrder& order) {
  changes::Request list = changes::List{.id = order.set.id};
  const changes::Files all = co_await link_->ask<changes::Files>(std::move(list));
  policy::Verdict verdict;
  co_await loop::offload(effort_of(order.caller.uid, all.files), [&] {
    policy::Profile counting = *plan_->profile;
    for (policy::ChangeRule& rule : counting.change_rules) rule.paths.clear();
    std::vector<policy::ChangedPath> deleted;
    for (const changes::File& file : all.files) {
      if (order.undo ? is_deleted_by_undo(file) : is_deletion(file))
        deleted.push_back(path_to_judge(file, true));
    }
    verdict = policy::judge_changes(counting, all.set.workspace, deleted);
  });
  co_return verdict;
}

loop::Task<changes::Text> HostWriter::diff_of(const WriteOrder& order, std::vector<std::string> paths,
                                              std::size_t most_bytes) {
  changes::Text text{.eof = paths.empty()};
  if (paths.empty() || most_bytes == 0) co_return text;
  changes::Request diff = changes::Diff{
      .id = order.set.id, .paths = std::move(paths), .purpose = order.purpose(), .most_bytes = most_bytes};
  co_return co_await link_->ask<changes::Text>(std::move(diff));
}

loop::Task<Json> HostWriter::question(const WriteOrder& order, const Review& review) {
  const std::vector<changes::File>& files = review.files.files;
  Json details = order_record(order);
  for (const char* key : {"workspace", "paths", "tracked"}) details.erase(key);
  details["method"] = order.method();
  details["rule"] = review.verdict.rule;
  details["changes"] = protocol::to_json(changes_of(review.files.set));

  // What a rule matched comes first, so that no flood of other changes can push it out of sight.
  std::vector<std::string> matched;
  std::vector<std::string> others;
  const auto show = [&](std::size_t index, std::vector<std::string>& paths) {
    details["files"].push_back(protocol::to_json(changed_file(files.at(index))));
    paths.push_back(files.at(index).path);
  };
  const std::set<std::size_t> by_rule(review.verdict.matched.begin(), review.verdict.matched.end());
  for (const std::size_t index : by_rule) show(index, matched);
  for (std::size_t index = 0; index < files.size() && matched.size() + others.size() < kFilesInAQuestion;
       ++index) {
    if (!by_rule.contains(index)) show(index, others);
  }
  const bool all_shown = matched.size() + others.size() == files.size();

  const changes::Text first = co_await diff_of(order, std::move(matched), kDiffBytesInAQuestion);
  const std::size_t room =
      first.eof ? kDiffBytesInAQuestion - std::min(first.text.size(), kDiffBytesInAQuestion) : 0;
  const changes::Text second = co_await diff_of(order, std::move(others), room);
  const bool whole = all_shown && first.eof && second.eof;
  details["diff"] =
      first.text + second.text + (whole ? "" : "\n[... the rest of the diff is not shown ...]\n");
  co_return details;
}

loop::Task<changes::Summary> HostWriter::write(const WriteOrder& order, const Review& review,
                                               std::vector<std::string>& notices) {
  const loop::Effort effort{order.caller.uid, order.paths.size() * kBytesForAFile};
  co_await log_.require(
      order.method(), order.id,
      [&] {
        Json record = order_record(order);
        record["count"] = review.files.total;
        if (!review.verdict.warned.empty()) record["warned"] = review.verdict.warned;
        return call_record(order.caller, *plan_->policy, std::move(record));
      },
      effort);

  notices.insert(notices.end(), review.verdict.warned.begin(), review.verdict.warned.end());
  std::optional<Safeguards::Use> use(std::in_place, guard_);
  changes::Written written;
  std::exception_ptr failure;
  bool asked = false;
  try {
    co_await guard_.inspect_before_write();
    changes::Request request = changes::Write{
        .id = order.set.id, .paths = order.paths, .purpose = order.purpose(), .digest = review.files.digest};
    asked = true;
    written = co_await link_->ask<changes::Written>(std::move(request));
  } catch (const std::exception&) {
    failure = asked && link_->may_have_acted()
                  ? std::make_exception_ptr(UnknownOutcome(order, current_refusal()))
                  : std::current_exception();
  }
  use.reset();
  // That gave back the host's own files, which the guard must not take for a command's.
  if (order.undo && written.in_order) guard_.trust_changes();
  co_await guard_.check_into(notices);
  if (failure) std::rethrow_exception(failure);

  co_await log_.record("changes.result", order.id, [&] {
    return Json{{"changes", order.set.id}, {"state", changes_of(written.set).state}};
  });
  co_return std::move(written.set);
}

}  // namespace pinfold::supervisor
