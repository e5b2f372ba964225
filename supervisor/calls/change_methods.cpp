#include "supervisor/calls/change_methods.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "policy/validate.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/sandbox/change_place.hpp"
#include "supervisor/sandbox/change_text.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::uint64_t kUsualPage = 1000;
/// A page of the longest paths still fits in a line.
constexpr std::size_t kMaxPageBytes = 4 << 20;
constexpr std::uint64_t kLongestPage = 10'000;
constexpr std::size_t kMaxNamedPaths = 10'000;
constexpr std::size_t kMaxUnreadableSets = 16;

bool is_start_of_id(const std::string& text) {
  return !text.empty() && text.size() <= kIdLength &&
         text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

void check_set_id(const std::string& id) {
  if (!is_start_of_id(id))
    throw Error(ErrorCode::kNotFound, fmt::format("you have no change set '{:.64}'", id));
}

std::uint64_t page_size(const char* name, std::optional<std::uint64_t> asked) {
  if (asked == 0U) invalid(fmt::format("{} must be at least 1", name));
  return std::min(asked.value_or(kUsualPage), kLongestPage);
}

/// A profile's `concurrency` is about commands, and does not hold up a look at what they did.
loop::Task<void> get_turn_for_sets(Job& job) {
  static const policy::Profile unbounded;
  job.approved_until.reset();
  if (!job.slot.running()) co_await Admission::get_turn(job, unbounded);
  job.cancel.throw_if_requested();
}

loop::Task<changes::Summary> summary_of(ChangesLink& link, const std::string& id) {
  changes::Request list = changes::List{.id = id, .most = 0};
  changes::Files files = co_await link.ask<changes::Files>(std::move(list));
  co_return std::move(files.set);
}

/// It is empty for all, which is what naming the workspace itself means.
loop::Task<std::vector<std::string>> paths_in_set(const Job& job, std::vector<std::string> paths,
                                                  const changes::Summary& set) {
  if (paths.size() > kMaxNamedPaths)
    throw Error(ErrorCode::kTooLarge, fmt::format("paths may hold {} paths: name folders", kMaxNamedPaths));
  co_await loop::offload(job.effort, [&] {
    const std::vector<std::string> names = workspace_names(set);
    for (std::string& path : paths) path = path_in_set(path, names);
    if (std::ranges::any_of(paths, &std::string::empty)) paths.clear();
  });
  co_return paths;
}

}  // namespace

loop::Task<std::shared_ptr<ChangesLink>> ChangeMethods::open_reader(Job& job) {
  co_await get_turn_for_sets(job);
  std::optional<launcher::Create> nowhere;
  co_return co_await ChangesLink::open(helpers_, job.caller().uid, job.requester.connection(),
                                       std::move(nowhere));
}

loop::Task<Json> ChangeMethods::sets(Call& call, protocol::ChangesSetsParams params) {
  changes::ListSets wanted{.sandbox = params.sandbox, .most = page_size("max_sets", params.max_sets)};
  if (params.sandbox && !is_start_of_id(*params.sandbox))
    co_return protocol::to_json(protocol::ChangesSetsResult{});
  if (params.workspace) {
    policy::validate_path("workspace", *params.workspace);
    if (!params.workspace->starts_with('/')) invalid("workspace must be an absolute path");
    wanted.workspace = path_in_set(*params.workspace, {});
  }
  Job& job = call.begin(queue_);
  std::shared_ptr<ChangesLink> link = co_await open_reader(job);
  changes::Request request = std::move(wanted);
  const changes::Sets found = co_await link->ask<changes::Sets>(std::move(request));
  link.reset();
  protocol::ChangesSetsResult result;
  for (const changes::Summary& set : found.sets) result.sets.push_back(info_of(set));
  // A set that cannot be read has no entry of its own to be told of in.
  for (std::size_t at = 0; !result.sets.empty() && at < std::min(found.notices.size(), kMaxUnreadableSets);
       ++at)
    result.sets.front().notices.push_back(base::printable(found.notices[at]));
  const loop::Effort effort{job.effort.owner, result.sets.size() * kBytesForAListing};
  co_await job.await_client(effort.bytes);
  co_return co_await result_json(effort, std::move(result));
}

loop::Task<Json> ChangeMethods::list(Call& call, protocol::ChangesListParams params) {
  check_set_id(params.changes);
  const std::uint64_t offset = params.offset.value_or(0);
  changes::Request request =
      changes::List{.id = params.changes, .offset = offset, .most = page_size("max_files", params.max_files)};
  Job& job = call.begin(queue_);
  std::shared_ptr<ChangesLink> link = co_await open_reader(job);
  const changes::Files found = co_await link->ask<changes::Files>(std::move(request));
  link.reset();
  const loop::Effort effort = effort_of(job.effort.owner, found.files);
  co_await job.await_client(effort.bytes);
  Json json;
  co_await loop::offload(effort, [&] {
    protocol::ChangesListResult result{.set = info_of(found.set)};
    for (std::size_t bytes = 0; result.files.size() < found.files.size() && bytes < kMaxPageBytes;)
      bytes += result.files.emplace_back(changed_file(found.files[result.files.size()])).path.size();
    result.next_offset = offset + result.files.size();
    result.eof = result.next_offset >= found.total;
    json = protocol::to_json(std::move(result));
  });
  co_return json;
}

loop::Task<Json> ChangeMethods::diff(Call& call, protocol::ChangesDiffParams params) {
  constexpr std::uint64_t kLongestUtf8 = 4;
  check_set_id(params.changes);
  changes::Diff wanted{.id = params.changes,
                       .offset = params.offset.value_or(0),
                       .most_bytes = std::min(params.max_bytes.value_or(kChunkBytes), kChunkBytes)};
  if (wanted.most_bytes < kLongestUtf8) invalid("max_bytes must be at least 4, which holds any character");
  Job& job = call.begin(queue_);
  std::shared_ptr<ChangesLink> link = co_await open_reader(job);
  if (!params.paths.empty()) {
    const changes::Summary set = co_await summary_of(*link, params.changes);
    wanted.paths = co_await paths_in_set(job, std::move(params.paths), set);
  }
  changes::Request request = std::move(wanted);
  changes::Text text = co_await link->ask<changes::Text>(std::move(request));
  link.reset();
  const loop::Effort effort{job.effort.owner, text.text.size()};
  co_await job.await_client(effort.bytes);
  protocol::ChangesDiffResult result{std::move(text.text), text.next_offset, text.eof};
  co_return co_await result_json(effort, std::move(result));
}

loop::Task<Json> ChangeMethods::apply(Call& call, protocol::ChangesApplyParams params) {
  return write_by_hand(call, std::move(params.changes), std::move(params.paths), false);
}

loop::Task<Json> ChangeMethods::undo(Call& call, protocol::ChangesUndoParams params) {
  return write_by_hand(call, std::move(params.changes), std::move(params.paths), true);
}

/// It goes ahead even if the log is full, as it may make room.
loop::Task<Json> ChangeMethods::discard(Call& call, protocol::ChangesDiscardParams params) {
  check_set_id(params.changes);
  Job& job = call.begin(queue_);
  const std::shared_ptr<ChangesLink> link = co_await open_reader(job);
  changes::Request request = changes::Discard{params.changes};
  const changes::Written written = co_await link->ask<changes::Written>(std::move(request));
  co_await log_.record("changes.discard", job.id,
                       [&] { return call_record(job.caller(), *helpers_.policy, set_record(written.set)); });
  co_return protocol::to_json(info_of(written.set));
}

loop::Task<Json> ChangeMethods::write_by_hand(Call& call, std::string id, std::vector<std::string> paths,
                                              bool undo) {
  check_set_id(id);
  Job& job = call.begin(queue_);
  WriteOrder order{.id = job.id, .caller = job.caller(), .undo = undo};
  std::shared_ptr<ChangesLink> link = co_await open_reader(job);
  order.set = co_await summary_of(*link, id);
  link.reset();
  order.paths = co_await paths_in_set(job, std::move(paths), order.set);
  std::vector<std::string> notices;
  const changes::Summary written = co_await carry_out(job, order, nullptr, notices);
  ChangeSetInfo info = info_of(written);
  info.notices = std::move(notices);
  co_return protocol::to_json(std::move(info));
}

loop::Task<void> ChangeMethods::seek_approval(Job& job, const policy::Plan& plan, TakenChanges& taken) {
  if (!taken.to_approve) co_return;
  const WriteOrder& order = *taken.to_approve;
  try {
    if (job.cancelled())
      throw Error(ErrorCode::kUserRejected,
                  "they need approval, and nobody is asked for a call that was cut short");
    taken.set = co_await carry_out(job, order, &plan, taken.notices);
  } catch (const std::exception&) {
    taken.note_failed_apply(log_, *helpers_.policy, order);
  }
}

loop::Task<changes::Summary> ChangeMethods::carry_out(Job& job, const WriteOrder& order,
                                                      const policy::Plan* shown,
                                                      std::vector<std::string>& notices) {
  std::weak_ptr<Sandbox> origin;
  if (job.lease) origin = job.lease->sandbox().weak_from_this();
  // The plan under which an approver has said yes, and what to.
  std::shared_ptr<const policy::Plan> approved_under;
  std::string approved_digest;
  while (true) {
    std::unique_ptr<HostWriter> writer = co_await open_writer(job, order, origin);
    Review review = co_await writer->review(order);
    if (approved_under && review.files.digest != approved_digest) {
      throw Error(ErrorCode::kBusy,
                  "what it would write has changed since the approver was asked: look at it, and try again");
    }
    const std::shared_ptr<const policy::Plan> plan = writer->plan();
    const bool approved = approved_under && approved_under->profile->approvers == plan->profile->approvers;
    if (approved || review.verdict.action == policy::Permission::kAllow)
      co_return co_await writer->write(order, review, notices);

    Json details = co_await writer->question(order, review);
    approved_digest = review.files.digest;
    // Nothing waits for a call that waits for a person.
    const loop::Effort listed = effort_of(job.effort.owner, review.files.files);
    loop::discard(listed, std::move(review));
    writer.reset();
    job.release();
    const loop::Effort effort{job.effort.owner, job.effort.bytes + rough_bytes(details)};
    Approvals::Request request{order.id, shown != nullptr ? *shown : *plan, *plan->profile,
                               std::move(details), effort};
    co_await approvals_.confirm(job.requester, std::move(request), job.cancel);
    if (job.cancelled())
      throw Error(ErrorCode::kCommandCancelled, "the call ended while it waited for approval");
    approved_under = plan;
  }
}

/// A sandbox's own helpers serve while the job has its lease. A detached command has no connection with which
/// to start others, so it joins its sandbox again.
loop::Task<std::unique_ptr<HostWriter>> ChangeMethods::open_writer(Job& job, const WriteOrder& order,
                                                                   std::weak_ptr<Sandbox> origin) {
  const std::shared_ptr<Sandbox> sandbox = origin.lock();
  if (!job.lease && job.requester.connection() < 0 && sandbox && sandbox->lasting())
    co_await Admission::join(job, sandbox);
  co_await get_turn_for_sets(job);
  if (job.lease) co_return co_await job.lease->sandbox().stage()->writer(order.caller);
  co_return co_await HostWriter::open(helpers_, log_, order, job.requester.connection());
}

}  // namespace pinfold::supervisor
