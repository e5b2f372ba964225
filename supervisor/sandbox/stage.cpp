#include "supervisor/sandbox/stage.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "audit/record.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/sandbox/change_place.hpp"
#include "supervisor/sandbox/change_text.hpp"
#include "supervisor/sandbox/lease.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {
namespace {

/// Each file in the layers adds to the cost of every command, and each byte takes room on the disk.
constexpr std::uint64_t kWasteFiles = 256;
constexpr std::uint64_t kWasteBytes = 16 << 20;
constexpr std::size_t kFilesInARecord = 256;
constexpr std::size_t kMaxHelperNotices = 16;
constexpr std::size_t kMaxHelperNoticeBytes = 2048;

Json file_record(const changes::File& file) {
  const ChangedFile shown = changed_file(file);
  Json record{{"path", shown.path}, {"change", shown.change}, {"type", shown.type}};
  if (shown.sha256_before) record["sha256_before"] = *shown.sha256_before;
  if (shown.sha256_after) record["sha256_after"] = *shown.sha256_after;
  return record;
}

void note_refusal(Log& log, const policy::Policy& policy, const WriteOrder& order, const Error& reason) {
  Json record = call_record(order.caller, policy, order_record(order));
  record.update(
      {{"method", order.method()}, {"error_code", name_of(reason.code())}, {"message", reason.what()}});
  log.note(audit::kRefusal, order.id, std::move(record));
}

}  // namespace

std::optional<Changes> TakenChanges::for_result() const {
  if (!set) return std::nullopt;
  Changes shown = changes_of(*set);
  if (outcome_unknown) shown.state = "unknown";
  return shown;
}

void TakenChanges::note_failed_apply(Log& log, const policy::Policy& policy, const WriteOrder& order) {
  note_refusal(log, policy, order, current_refusal());
  try {
    throw;
  } catch (const UnknownOutcome& doubt) {
    outcome_unknown = true;
    notices.push_back(fmt::format("The changes are kept, but {}.", base::printable(doubt.what())));
  } catch (const std::exception&) {
    const Error reason = current_refusal();
    notices.push_back(fmt::format("The changes were not applied, and are kept as change set {} ({}): {}.",
                                  order.set.id, name_of(reason.code()), base::printable(reason.what())));
  }
}

Stage::Stage(Sandbox& sandbox, base::Fd channel)
    : sandbox_(sandbox),
      link_(std::make_shared<ChangesLink>(std::move(channel), sandbox.disk().owner)),
      origin_{.lineage = sandbox.disk().lineage,
              .sandbox = sandbox.id(),
              .profile = sandbox.plan()->profile->name,
              .place = place_of(*sandbox.plan()),
              .tracked = sandbox.plan()->workspace_mode == WorkspaceMode::kTracked},
      caller_{.uid = sandbox.disk().owner} {}

bool Stage::others_may_run(const Lease* own) const {
  return sandbox_.has_services() || std::ranges::any_of(sandbox_.leases(), [own](const Lease* other) {
           return other != own && other->view_since().has_value();
         });
}

loop::Task<std::shared_ptr<void>> Stage::freeze_others(const Lease* own) {
  const Sandbox::State state = sandbox_.state();
  if (!others_may_run(own) || state == Sandbox::State::kKilling || state == Sandbox::State::kDraining)
    co_return nullptr;
  co_return co_await sandbox_.freeze();
}

loop::Task<void> Stage::check_room() {
  changes::Request check = changes::CheckRoom{};
  co_await link_->ask<changes::Done>(std::move(check));
}

loop::Task<void> Stage::refresh(Lease& lease, bool changes, std::int64_t since) {
  if (lease.caller) caller_ = *lease.caller;
  if (changes) wants_new_layer_ = false;
  // A fresh sandbox's view has just been mounted.
  if (!sandbox_.lasting()) co_return co_await check_room();
  // A command that is under way may yet write back what it read before the host changed that.
  for (const Lease* other : sandbox_.leases()) {
    if (other != &lease && !other->background) since = std::min(since, other->view_since().value_or(since));
  }
  const std::shared_ptr<void> frozen = co_await freeze_others(&lease);
  changes::Request request = changes::Refresh{origin_, since};
  co_await link_->ask<changes::Done>(std::move(request));
}

loop::Task<TakenChanges> Stage::take(Lease& lease, std::string call) {
  // Processes that a stop is ending can still write.
  if (lease.interrupted()) co_await sandbox_.await_stop(false);
  loop::Cancellation never;
  const auto place = get_in_line();
  co_await place->reach_front(never);
  co_return co_await take_in_turn(&lease, std::move(call), !sandbox_.lasting());
}

loop::Task<void> Stage::take_leftovers(bool last) {
  if (!link_) co_return;
  loop::Cancellation never;
  const auto place = get_in_line();
  co_await place->reach_front(never);
  if (!link_) co_return;
  const TakenChanges taken = co_await take_in_turn(nullptr, "", last);
  if (taken.to_approve) {
    note_refusal(sandbox_.log(), *sandbox_.helpers().policy, *taken.to_approve,
                 Error(ErrorCode::kUserRejected, "they need approval, and there was no call to ask with"));
  }
  // The helper holds the view's mounts, and with them its layers.
  if (last) link_.reset();
}

loop::Task<TakenChanges> Stage::take_in_turn(const Lease* own, std::string call, bool last) {
  const policy::Caller caller = own != nullptr && own->caller ? *own->caller : caller_;
  TakenChanges taken;
  changes::Files files;
  try {
    const bool alone = !others_may_run(own);
    std::shared_ptr<void> frozen = co_await freeze_others(own);
    changes::Request take = changes::Take{origin_, random_id(), sandbox_.safeguards().barred(), last};
    changes::Taken made = co_await link_->ask<changes::Taken>(std::move(take));
    frozen.reset();
    wants_new_layer_ = alone && (origin_.tracked || !made.pending) &&
                       (made.layer_files > kWasteFiles || made.layer_bytes > kWasteBytes);
    settled_bytes_ =
        origin_.tracked || !made.pending ? made.layer_bytes : std::min(settled_bytes_, made.layer_bytes);
    made.notices.resize(std::min(made.notices.size(), kMaxHelperNotices));
    for (const std::string& notice : made.notices)
      taken.notices.push_back(base::printable(notice.substr(0, kMaxHelperNoticeBytes)));
    taken.set = std::move(made.set);
  } catch (const std::exception&) {
    taken.failure = current_refusal();
    Json record{{"profile", origin_.profile}, {"message", taken.failure->what()}};
    if (sandbox_.lasting()) record["sandbox"] = origin_.sandbox;
    if (!call.empty()) record["exec"] = call;
    sandbox_.log().note("changes.failure", random_id(),
                        call_record(caller, *sandbox_.helpers().policy, std::move(record)));
  }
  if (!taken.set) co_return taken;

  try {
    changes::Request list = changes::List{
        .id = taken.set->id, .purpose = origin_.tracked ? changes::Purpose::kApply : changes::Purpose::kOwn};
    files = co_await link_->ask<changes::Files>(std::move(list));
  } catch (const std::exception&) {
    taken.notices.push_back(fmt::format("The change set could not be listed: {}.", current_refusal().what()));
    files.set = *taken.set;
    files.total = taken.set->added + taken.set->modified + taken.set->deleted;
  }
  co_await loop::offload(effort_of(caller.uid, files.files),
                         [&] { taken.listing = describe_files(files.files); });
  co_await record(files, caller, call);
  if (!origin_.tracked) co_return taken;
  WriteOrder order{.id = random_id(), .caller = caller, .set = *taken.set, .tracked = true, .call = call};
  co_await apply_if_allowed(std::move(order), std::move(files), taken);
  co_return taken;
}

loop::Task<void> Stage::record(const changes::Files& files, const policy::Caller& caller,
                               const std::string& call) {
  Json common = call_record(caller, *sandbox_.helpers().policy, set_record(files.set));
  if (!call.empty()) common["exec"] = call;
  const std::size_t parts =
      std::max<std::size_t>(1, (files.files.size() + kFilesInARecord - 1) / kFilesInARecord);
  common.update({{"count", files.total}, {"parts", parts}});
  std::span<const changes::File> rest = files.files;
  for (std::size_t part = 1; part <= parts; ++part) {
    const auto some = rest.first(std::min(rest.size(), kFilesInARecord));
    rest = rest.subspan(some.size());
    co_await sandbox_.log().record(
        "changes.create", files.set.id,
        [&] {
          Json record = common;
          record.update({{"part", part}, {"files", Json::array()}});
          for (const changes::File& file : some) record["files"].push_back(file_record(file));
          return record;
        },
        effort_of(caller.uid, files.files));
  }
}

loop::Task<void> Stage::apply_if_allowed(WriteOrder order, changes::Files files, TakenChanges& taken) {
  try {
    HostWriter writer(sandbox_.log(), plan_now(order.caller), link_, sandbox_.safeguards(), nullptr);
    const Review review = co_await writer.review(order, std::move(files));
    if (review.verdict.action == policy::Permission::kAllow) {
      taken.set = co_await writer.write(order, review, taken.notices);
    } else {
      taken.to_approve = std::move(order);
    }
  } catch (const std::exception&) {
    taken.note_failed_apply(sandbox_.log(), *sandbox_.helpers().policy, order);
  }
}

loop::Task<std::unique_ptr<HostWriter>> Stage::writer(policy::Caller caller) {
  loop::Cancellation never;
  std::shared_ptr<loop::Turnstile::Place> place = get_in_line();
  co_await place->reach_front(never);
  co_return std::make_unique<HostWriter>(sandbox_.log(), plan_now(caller), link_, sandbox_.safeguards(),
                                         std::move(place));
}

/// The sandbox's helper was given the paths that the policy hid and protected when it was built. So it may
/// write only for as long as today's policy would allow the same sandbox.
std::shared_ptr<const policy::Plan> Stage::plan_now(const policy::Caller& caller) const {
  const policy::Shared& now = sandbox_.helpers().policy;
  if (now == sandbox_.plan()->policy) return sandbox_.plan();
  policy::Plan built = *sandbox_.plan();
  built.request.env.clear();  // A fresh one's plan has the profile's own variables.
  auto plan = std::make_shared<policy::Plan>(policy::decide_use(now, caller, built));
  check_may_write(*plan);
  return plan;
}

}  // namespace pinfold::supervisor
