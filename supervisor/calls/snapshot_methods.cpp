#include "supervisor/calls/snapshot_methods.hpp"

#include <set>

#include <fmt/format.h>

#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxSnapshots = 4096;

SnapshotInfo describe_snapshot(const Snapshot& snapshot) {
  std::optional<std::uint64_t> bytes = 0;
  for (const auto& layer : snapshot.disk.all())
    bytes = bytes && layer->bytes ? std::optional(*bytes + *layer->bytes) : std::nullopt;
  return {snapshot.id,
          snapshot.sandbox,
          snapshot.created_unix,
          snapshot.request->workspace,
          snapshot.request->image,
          bytes,
          snapshot.disk.damaged()};
}

void check_layered(const policy::Plan& plan) {
  if (!plan.traits().isolates || plan.traits().is_container) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        fmt::format("the {} back end has no snapshots: use the namespace back end", name_of(plan.backend)));
  }
  if (!plan.scratch_on_disk()) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        "snapshots need scratch folders on disk, and this sandbox's are in memory: leave out scratch_bytes, "
        "and give the daemon a state folder that can hold layers");
  }
  const bool shares = plan.request.workspace || !plan.request.writable_paths.empty();
  if (shares && !plan.staged() && plan.profile->writes != policy::Permission::kDeny) {
    invalid(
        "a snapshot cannot hold a direct workspace or writable path, whose files are the host's: create the "
        "sandbox with workspace_mode 'staged' or 'tracked', or with no workspace");
  }
}

/// A null stands for a field that is left out, and `merge_patch` would take it for a removal.
Json without_nulls(Json object) {
  for (Json& value : object) {
    if (value.is_object()) value = without_nulls(std::move(value));
  }
  std::erase_if(object.get_ref<Json::object_t&>(),
                [](const auto& member) { return member.second.is_null(); });
  return object;
}

}  // namespace

SandboxRequest fork_request(const Snapshot& snapshot, const SandboxRequest& request) {
  Json merged = protocol::to_json(*snapshot.request);
  if (request.caller_tools) merged.erase("caller_tools");
  merged.merge_patch(without_nulls(protocol::to_json(request)));
  return protocol::read_params<SandboxRequest>(std::move(merged));
}

void check_fits(const Snapshot& snapshot, const SandboxRequest& request, const policy::Plan& plan,
                bool privileged) {
  if (snapshot.disk.damaged()) {
    throw Error(ErrorCode::kCommandUnavailable,
                "the snapshot is damaged: the machine stopped before its files were on the disk. Delete it");
  }
  check_layered(plan);
  const SandboxRequest& was = *snapshot.request;
  const auto require_same = [](bool same, const char* what) {
    if (!same) invalid(fmt::format("the snapshot's files go only with its own {}", what));
  };
  const auto& image = snapshot.disk.image;
  const auto& planned = plan.stored_image;
  require_same(plan.image == was.image && !image == !planned &&
                   (!image || (image->digest == planned->digest && image->shared == planned->shared)),
               "image");
  require_same(request.workspace == was.workspace, "workspace");
  require_same(snapshot.disk.staged.empty() || request.writable_paths == was.writable_paths,
               "writable_paths");
  require_same(snapshot.disk.staged.empty() || plan.staged(), "kind of profile, which lets it write");
  // Under a user's daemon this decides which ids the files have on the disk.
  const auto is_root = [](const std::optional<std::string>& user) { return user == "root" || user == "0"; };
  require_same(privileged || is_root(request.user) == is_root(was.user), "user");
}

std::shared_ptr<Sandbox> SnapshotMethods::find_layered(const policy::Caller& caller,
                                                       const std::string& id) const {
  const Handle handle = registry_.find(caller.uid, id);
  if (handle.rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot take or restore a snapshot");
  if (handle.sandbox->refused()) handle.sandbox->check_usable();
  check_layered(policy::decide_use(policy_, caller, *handle.sandbox->plan()));
  return handle.sandbox;
}

void SnapshotMethods::check_room(std::uint32_t owner) const {
  const std::vector<const Snapshot*> own = kept_.snapshots_of(owner);
  std::set<const Layer*> counted;
  std::uint64_t bytes = 0;
  for (const Snapshot* snapshot : own) {
    for (const Stack* stack : {&snapshot->disk.own, &snapshot->disk.staged}) {
      // What lies below a layer is the same in every stack that has it.
      for (auto layer = stack->rbegin(); layer != stack->rend() && counted.insert(layer->get()).second;
           ++layer)
        bytes += (*layer)->bytes.value_or(0);
    }
  }
  if (own.size() < kMaxSnapshots && bytes < quota_bytes_) return;
  throw Error(
      ErrorCode::kBusy,
      fmt::format("you have {} snapshots of {} bytes, and may have {} of {} (--snapshot-quota): delete some",
                  own.size(), bytes, kMaxSnapshots, quota_bytes_));
}

loop::Task<Json> SnapshotMethods::snapshot(Call& call, protocol::SandboxSnapshotParams params) {
  const std::shared_ptr<Sandbox> sandbox = find_layered(call.caller(), params.sandbox);
  check_room(call.caller().uid);
  Job& job = call.begin(queue_);
  job.lease = std::make_unique<Lease>(sandbox, job.cancel);
  co_await job.require(log_, "sandbox.snapshot", [&] {
    return call_record(call.caller(), *policy_, {{"sandbox", sandbox->id()}, {"snapshot", job.id}});
  });
  // What has been applied or discarded since the last command must leave the view first.
  if (sandbox->plan()->staged()) {
    co_await job.await_admission();
    try {
      co_await job.lease->secure(false);
    } catch (const Error& error) {
      // The layers are whole all the same, and the next build gets a new helper.
      sandbox->record_event("changes.failure", error.what());
    }
  }
  Snapshot snapshot{job.id, sandbox->id(), 0, sandbox->request};
  snapshot.disk = co_await sandbox->seal(*job.lease, job.cancel);
  snapshot.created_unix = loop::unix_now();
  SnapshotInfo info = describe_snapshot(snapshot);
  co_await kept_.add(std::move(snapshot));
  co_return protocol::to_json(std::move(info));
}

loop::Task<Json> SnapshotMethods::restore(Call& call, protocol::SandboxRestoreParams params) {
  const std::shared_ptr<Sandbox> sandbox = find_layered(call.caller(), params.sandbox);
  const Snapshot snapshot = kept_.find(call.caller().uid, params.snapshot);
  check_fits(snapshot, *sandbox->request, *sandbox->plan(), sandbox->helpers().privileged);
  Job& job = call.begin(queue_);
  co_await job.require(log_, "sandbox.restore", [&] {
    return call_record(call.caller(), *policy_, {{"sandbox", sandbox->id()}, {"snapshot", snapshot.id}});
  });
  co_await Admission::wake_for_leftovers(job, sandbox);
  co_await sandbox->restore(snapshot.disk);
  co_return protocol::to_json(sandbox->info());
}

loop::Task<Json> SnapshotMethods::list(Call& call, protocol::Empty /*params*/) {
  co_await call.await_client();
  protocol::SnapshotListResult result;
  for (const Snapshot* snapshot : kept_.snapshots_of(call.caller().uid))
    result.snapshots.push_back(describe_snapshot(*snapshot));
  const loop::Effort effort{call.caller().uid, result.snapshots.size() * kBytesForAListing};
  const auto room = call.expect_reply(effort.bytes);
  co_return co_await result_json(effort, std::move(result));
}

/// Like a close, it goes ahead even if the log is full.
loop::Task<Json> SnapshotMethods::erase(Call& call, protocol::SnapshotDeleteParams params) {
  const Job& job = call.begin(queue_, false);
  (void)kept_.find(call.caller().uid, params.snapshot);
  kept_.erase(params.snapshot);
  co_await log_.record("snapshot.delete", job.id,
                       [&] { return call_record(call.caller(), *policy_, {{"snapshot", params.snapshot}}); });
  co_return Json::object();
}

}  // namespace pinfold::supervisor
