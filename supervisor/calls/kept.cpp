#include "supervisor/calls/kept.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "isolation/image_json.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr int kRecordVersion = 1;

Json names_in(const Stack& stack) {
  Json names = Json::array();
  for (const auto& layer : stack) names.push_back(layer->name);
  return names;
}

Json image_record(const std::shared_ptr<const policy::FoundImage>& image) {
  if (!image) return nullptr;
  Json record = nlohmann::json(static_cast<const base::StoredImage&>(*image));
  record["shared"] = image->shared;
  return record;
}

Json stored_record(const char* kind, const Disk& disk, const SandboxRequest& request) {
  return {{"version", kRecordVersion},
          {"kind", kind},
          {"owner", disk.owner},
          {"request", protocol::to_json(request)},
          {"own_layers", names_in(disk.own)},
          {"staged_layers", names_in(disk.staged)},
          {"own_is_open", disk.own_is_open},
          {"staged_is_open", disk.staged_is_open},
          {"lineage", disk.lineage},
          {"untaken", disk.untaken},
          {"image", image_record(disk.image)}};
}

Disk disk_in(const Json& record, const LayerStore::Contents& found) {
  const auto stack_in = [&](const char* key) {
    Stack stack;
    for (const std::string name : record.at(key)) {
      const auto layer = found.layers.find(name);
      stack.push_back(layer != found.layers.end()
                          ? layer->second
                          : std::make_shared<Layer>(Layer{.name = name, .gone = true, .damaged = true}));
    }
    return stack;
  };
  Disk disk{record.at("owner"),       stack_in("own_layers"),      stack_in("staged_layers"),
            record.at("own_is_open"), record.at("staged_is_open"), record.at("lineage"),
            record.at("untaken")};
  if (const Json image = record.value("image", Json()); !image.is_null()) {
    disk.image = std::make_shared<policy::FoundImage>(
        policy::FoundImage{nlohmann::json(image).get<base::StoredImage>(), image.at("shared")});
  }
  base::codec::require(!disk.own.empty() && (!disk.staged_is_open || !disk.staged.empty()));
  return disk;
}

std::shared_ptr<const SandboxRequest> request_in(const Json& record) {
  return std::make_shared<const SandboxRequest>(protocol::read_params<SandboxRequest>(record.at("request")));
}

loop::Task<void> logging_failure(loop::Task<void> task) {
  try {
    co_await std::move(task);
  } catch (const Error& error) {
    base::log_error(error.what());
  }
}

/// No call may write to its layers until they are marked as synced, so that it can take the mark off.
loop::Task<void> sync_sandbox(std::shared_ptr<Sandbox> sandbox) {
  const std::shared_ptr<void> held = sandbox->hold();
  co_await sandbox->helpers().layers.sync_quietly(sandbox->disk().all());
}

}  // namespace

std::shared_ptr<const SandboxRequest> pinned(SandboxRequest request, const policy::Plan& plan) {
  request.profile = plan.profile->name;
  request.backend = plan.backend;
  request.image = plan.image;
  if (plan.workspace_mode != WorkspaceMode::kDirect) request.workspace_mode = plan.workspace_mode;
  request.snapshot.reset();
  request.close_on_disconnect = false;
  return std::make_shared<const SandboxRequest>(std::move(request));
}

void enrol(Registry& registry, const std::shared_ptr<Sandbox>& sandbox) {
  const SandboxRequest& request = *sandbox->request;
  const std::uint32_t owner = sandbox->disk().owner;
  registry.add(
      sandbox->id(),
      {owner, sandbox, {.cwd = request.cwd, .command_timeout_seconds = request.command_timeout_seconds}});
  if (request.idle_timeout_seconds)
    sandbox->expire_after(*request.idle_timeout_seconds,
                          [&registry, owner, id = sandbox->id()] { registry.close(owner, id); });
}

loop::Task<void> Kept::load() {
  if (!shared_) co_return;
  const LayerStore::Contents found = co_await helpers_.layers.load();
  for (const auto& [id, text] : found.records) {
    try {
      const Json record = Json::parse(text);
      if (record.at("version") != kRecordVersion) throw std::runtime_error("it is from a newer release");
      Disk disk = disk_in(record, found);
      if (record.at("kind") == "sandbox") {
        resume(id, record, std::move(disk));
        continue;
      }
      loop::spawn(helpers_.layers.sync_quietly(disk.all()));
      snapshots_[id] = {id, record.at("sandbox"), record.at("created_unix"), request_in(record),
                        std::move(disk)};
    } catch (const std::exception& error) {
      base::log_error(
          fmt::format("the record of {} in the state folder cannot be used, so its layers and any others "
                      "without a record are left as they are: {}",
                      id, error.what()));
      unexplained_.clear();
      for (const auto& [name, layer] : found.layers) unexplained_.push_back(layer);
    }
  }
}

void Kept::resume(const std::string& id, const Json& record, Disk disk) {
  Resumed resumed{.caller = {.uid = disk.owner, .gid = record.at("gid"), .groups = record.at("groups")},
                  .had = protocol::read_message<Enforced>(record.at("enforced")).limits};
  const auto request = request_in(record);
  const std::uint64_t generation = record.at("generation");
  auto [plan, refusal] = plan_again(resumed, *request, disk);
  Json about{{"caller", caller_json(resumed.caller)}, {"sandbox", id}};
  const auto sandbox = std::make_shared<Sandbox>(helpers_, log_, id, plan, std::move(disk), about);
  sandbox->request = request;
  sandbox->resume_stopped(generation);
  sandbox->replan(plan, refusal);
  sandbox->keep(record_writer(resumed.caller, resumed.had), true);
  enrol(registry_, sandbox);
  resumed.sandbox = sandbox;
  resumed_.push_back(std::move(resumed));

  about.update({{"generation", generation}, {"state", sandbox->info().state}});
  if (refusal) about["refused"] = refusal->what();
  log_.note("sandbox.resume", random_id(), std::move(about));
  loop::spawn(sync_sandbox(sandbox));
}

std::pair<std::shared_ptr<const policy::Plan>, std::optional<Error>> Kept::plan_again(
    const Resumed& resumed, const SandboxRequest& request, const Disk& disk) const {
  try {
    auto plan = admission_.decide_again(resumed.caller, request, resumed.had, disk);
    if (!plan->scratch_on_disk())
      throw Error(ErrorCode::kPolicyDenied, "its scratch folders would now be in memory, without its files");
    if (!disk.staged.empty() && !plan->staged())
      throw Error(ErrorCode::kPolicyDenied,
                  "it may no longer write to its workspace, and so could not see what it staged");
    return {std::move(plan), std::nullopt};
  } catch (const Error& error) {
    const std::string message = fmt::format(
        "the policy has changed since the sandbox was made: {}. Copy out the files that you need, and close "
        "it",
        error.what());
    return {admission_.decide_rescue(resumed.caller, request, disk),
            Error(ErrorCode::kPolicyDenied, message)};
  }
}

void Kept::reconsider() {
  std::erase_if(resumed_, [](const Resumed& resumed) {
    const auto sandbox = resumed.sandbox.lock();
    return !sandbox || sandbox->closed() || !sandbox->asleep();
  });
  for (const Resumed& resumed : resumed_) {
    const auto sandbox = resumed.sandbox.lock();
    // A call under way has been judged against the plan that it has.
    if (!sandbox->leases().empty()) continue;
    auto [plan, refusal] = plan_again(resumed, *sandbox->request, sandbox->disk());
    sandbox->replan(std::move(plan), std::move(refusal));
  }
}

Sandbox::RecordWriter Kept::record_writer(const policy::Caller& caller, const Limits& had) const {
  return [&store = helpers_.layers, gid = caller.gid, groups = caller.groups, had](Sandbox& changed) {
    // A new policy may have staged it, and then it must stay so.
    if (!changed.refused()) changed.request = pinned(*changed.request, *changed.plan());
    Json record = stored_record("sandbox", changed.disk(), *changed.request);
    record.update({{"gid", gid},
                   {"groups", groups},
                   {"generation", changed.generation()},
                   {"enforced", protocol::to_json(Enforced{.limits = had})}});
    return store.put_record(changed.id(), record.dump());
  };
}

loop::Task<void> Kept::keep(Sandbox& sandbox, const policy::Caller& caller) {
  if (!shared_ || !sandbox.plan()->scratch_on_disk()) co_return;
  sandbox.keep(record_writer(caller, sandbox.plan()->limits), false);
  co_await sandbox.write_record();
}

loop::Task<void> Kept::put_away() {
  std::vector<std::shared_ptr<Sandbox>> kept;
  std::vector<std::shared_ptr<Sandbox>> ending = registry_.closing();
  for (const Handle* handle : registry_.all()) {
    Sandbox& sandbox = *handle->sandbox;
    // A connection through the proxy gets its last record, with its byte counts, when its sandbox closes. So
    // does what a service left in its workspace.
    const bool owes_records =
        !sandbox.asleep() && (sandbox.egress() != nullptr || sandbox.stage() != nullptr ||
                              sandbox.safeguards().needs_check() || sandbox.has_services());
    if (sandbox.is_kept() || owes_records) (sandbox.is_kept() ? kept : ending).push_back(handle->sandbox);
  }
  for (const auto& sandbox : ending) sandbox->begin_close();
  for (const auto& sandbox : kept) sandbox->begin_stop();
  for (const auto& sandbox : ending) co_await sandbox->await_stop(true);
  for (const auto& sandbox : kept) co_await sandbox->await_stop(true);

  co_await make_durable(kept);
}

/// Nothing runs in them any more, so their layers can be synced while they are still mounted.
loop::Task<void> Kept::make_durable(const std::vector<std::shared_ptr<Sandbox>>& stopped) {
  Stack layers;
  for (const auto& sandbox : stopped) {
    std::ranges::copy(sandbox->disk().all(), std::back_inserter(layers));
    if (sandbox->asleep()) continue;
    if (sandbox->egress() != nullptr) co_await sandbox->egress()->finish();
    // Its stop has made a set of all that it staged.
    if (sandbox->stage() != nullptr) co_await logging_failure(sandbox->write_record());
  }
  for (const auto& [id, snapshot] : snapshots_)
    std::ranges::copy(snapshot.disk.all(), std::back_inserter(layers));
  std::ranges::sort(layers);
  layers.erase(std::ranges::unique(layers).begin(), layers.end());
  co_await helpers_.layers.sync_quietly(std::move(layers));
  if (shared_) co_await logging_failure(helpers_.layers.flush());
}

loop::Task<void> Kept::add(Snapshot snapshot) {
  if (shared_) {
    Json record = stored_record("snapshot", snapshot.disk, *snapshot.request);
    record.update({{"sandbox", snapshot.sandbox}, {"created_unix", snapshot.created_unix}});
    co_await helpers_.layers.put_record(snapshot.id, record.dump());
  }
  const std::string id = snapshot.id;
  snapshots_[id] = std::move(snapshot);
}

const Snapshot& Kept::find(std::uint32_t owner, const std::string& id) const {
  const auto found = snapshots_.find(id);
  if (found == snapshots_.end() || found->second.disk.owner != owner) {
    throw Error(ErrorCode::kNotFound,
                fmt::format("you have no snapshot '{:.64}'; {}", id,
                            id.size() < kIdLength ? "give its whole id" : "it may have been deleted"));
  }
  return found->second;
}

std::vector<const Snapshot*> Kept::snapshots_of(std::uint32_t owner) const {
  std::vector<const Snapshot*> own;
  for (const auto& [id, snapshot] : snapshots_) {
    if (snapshot.disk.owner == owner) own.push_back(&snapshot);
  }
  std::ranges::sort(own, {}, &Snapshot::created_unix);
  return own;
}

void Kept::erase(const std::string& id) {
  if (shared_) helpers_.layers.erase_record(id);
  snapshots_.erase(id);
}

}  // namespace pinfold::supervisor
