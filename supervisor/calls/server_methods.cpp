#include "supervisor/calls/server_methods.hpp"

#include <memory>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kSummaryChars = 200;
/// The reply must fit a line.
constexpr std::size_t kMaxListedBytes = 8 << 20;

/// The whole is redacted first, as a cut could leave half a secret that no pattern matches.
std::string summary_of(const ExecRequest& request, const policy::Redactor& redactor) {
  const std::string whole = request.argv.empty()
                                ? redactor.redact(request.command ? *request.command : *request.code)
                                : base::shell_words(redactor.redact(request.argv));
  return std::string(base::first_chars(whole, kSummaryChars));
}

CommandStatus status_of(const CommandEntry& entry) {
  const policy::Plan& plan = *entry.decision.plan;
  CommandStatus status{.id = entry.job.id,
                       .caller_uid = entry.job.caller().uid,
                       .state = entry.job.slot.running() || entry.has_run ? "running" : "queued",
                       .backend = plan.backend,
                       .profile = plan.profile->name,
                       .age_seconds = loop::seconds_of(loop::Clock::now() - entry.arrival),
                       .labels = plan.request.labels};
  if (entry.awaiting_approval) status.state = "awaiting_approval";
  if (entry.decision.handle.sandbox) status.sandbox = entry.decision.handle.sandbox->id();
  return status;
}

Json status_json(ServerStatus status, const policy::Redactor& redactor) {
  for (SandboxStatus& sandbox : status.sandboxes) {
    for (auto& [name, value] : sandbox.info.labels) value = redactor.redact(name, value);
  }
  for (CommandStatus& command : status.commands) {
    for (auto& [name, value] : command.labels) value = redactor.redact(name, value);
  }
  Json json = protocol::to_json(std::move(status));
  std::size_t listed_bytes = 0;
  for (Json& entry : json["commands"]) {
    listed_bytes += json_text(entry).size();
    if (listed_bytes > kMaxListedBytes / 2) entry["labels"] = nullptr;
  }
  listed_bytes = std::min(listed_bytes, kMaxListedBytes / 2);
  for (Json& entry : json["sandboxes"]) {
    listed_bytes += json_text(entry).size();
    if (listed_bytes <= kMaxListedBytes) continue;
    // Null, unlike an empty list, says that they were left out.
    entry["labels"] = nullptr;
    if (entry["enforced"].contains("allow")) entry["enforced"]["allow"] = nullptr;
  }
  return json;
}

}  // namespace

Json ServerMethods::info(Call& call, const protocol::Empty& /*params*/) {
  ServerInfo info = info_;
  info.policy = policy_->hash;
  for (const policy::Profile& profile : policy_->profiles) {
    if (profile.callers.includes(call.caller()))
      std::ranges::copy(profile.writable_paths, std::back_inserter(info.writable_paths));
  }
  return protocol::to_json(std::move(info));
}

loop::Task<Json> ServerMethods::status(Call& call, protocol::Empty /*params*/) {
  co_await call.await_client();
  const Gauges gauges = read_gauges_();
  ServerStatus status{.running = gauges.running,
                      .max_running = gauges.bounds.max_running,
                      .queued = gauges.queued,
                      .max_queued = gauges.bounds.max_queued,
                      .stock = gauges.stock,
                      .max_stock = gauges.bounds.stock};
  loop::Effort effort{call.caller().uid};
  std::vector<std::pair<std::shared_ptr<const policy::Plan>, std::shared_ptr<CommandEntry::Summary>>>
      to_summarise;
  // One for each command and then each sandbox. None is kept alive for its reading.
  std::vector<std::weak_ptr<Sandbox>> to_measure;
  for (const CommandEntry* entry : commands_.in_hand()) {
    if (!may_oversee(call.caller(), entry->job.caller().uid)) continue;
    status.commands.push_back(status_of(*entry));
    const Lease* const lease = entry->job.lease.get();
    to_measure.emplace_back();
    if (lease != nullptr && !lease->sandbox().lasting())
      to_measure.back() = lease->sandbox().weak_from_this();
    to_summarise.emplace_back(entry->decision.plan, entry->summary);
    effort.bytes += entry->job.effort.bytes + kBytesForAListing;
  }
  for (const Handle* handle : registry_.all()) {
    if (!may_oversee(call.caller(), handle->owner)) continue;
    const Sandbox& sandbox = *handle->sandbox;
    status.sandboxes.push_back({sandbox.info(), handle->owner, sandbox.request->profile.value_or(""),
                                loop::seconds_of(loop::Clock::now() - sandbox.made_at),
                                sandbox.has_services()});
    to_measure.emplace_back(handle->sandbox);
    effort.bytes += kBytesForAListing;
  }
  for (std::size_t index = 0; index < to_measure.size(); ++index) {
    const std::size_t commands = status.commands.size();
    LiveUsage& usage =
        index < commands ? status.commands[index].usage : status.sandboxes[index - commands].usage;
    if (!to_measure[index].expired()) usage = co_await totals_.usage_of(to_measure[index].lock());
  }
  status.totals = co_await totals_for(call.caller());
  const auto room = call.expect_reply((status.commands.size() + status.sandboxes.size()) * kBytesForAListing);
  const auto redactor = log_.redactor();
  Json json;
  co_await loop::offload(effort, [&] {
    for (std::size_t index = 0; index < to_summarise.size(); ++index) {
      CommandEntry::Summary& summary = *to_summarise[index].second;
      std::call_once(summary.made,
                     [&] { summary.text = summary_of(to_summarise[index].first->request, *redactor); });
      status.commands[index].summary = summary.text;
    }
    json = status_json(std::move(status), *redactor);
  });
  co_return json;
}

const char* ServerMethods::begin_kill(const policy::Caller& caller, const std::string& id) {
  for (const CommandEntry* entry : commands_.in_hand()) {
    if (entry->job.id != id || !may_oversee(caller, entry->job.caller().uid)) continue;
    entry->job.cancel.request(Status::kCancelled);
    return "exec";
  }
  for (const Handle* handle : registry_.all()) {
    if (handle->sandbox->id() != id || !may_oversee(caller, handle->owner)) continue;
    registry_.close(handle->owner, id);
    return "sandbox";
  }
  throw Error(ErrorCode::kNotFound,
              fmt::format("there is no command or sandbox '{:.64}' that you may end", id));
}

loop::Task<Json> ServerMethods::kill(Call& call, protocol::ServerKillParams params) {
  const char* const kind = begin_kill(call.caller(), params.id);
  co_await log_.record("server.kill", random_id(),
                       [&] { return call_record(call.caller(), *policy_, {{kind, params.id}}); });
  co_return Json::object();
}

loop::Task<std::vector<TotalStatus>> ServerMethods::totals_for(policy::Caller caller) {
  std::vector<Totals::Scope> scopes{std::nullopt};
  for (const std::uint32_t uid : totals_.callers()) {
    if (may_oversee(caller, uid)) scopes.emplace_back(uid);
  }
  std::vector<TotalStatus> totals(scopes.size());
  for (std::size_t index = 0; index < scopes.size(); ++index)
    totals[index] = co_await totals_.status_of(scopes[index]);
  co_return totals;
}

loop::Task<Json> ServerMethods::metrics(Call& call, protocol::Empty /*params*/) {
  co_await call.await_client();
  Readings readings;
  readings.totals = co_await totals_for(call.caller());
  readings.monitor = co_await ask_monitor_();
  info_.policy = policy_->hash;
  co_return protocol::to_json(protocol::ServerMetricsResult{
      metrics_text(info_, tally_, refusals_.counts(), read_gauges_(), readings)});
}

}  // namespace pinfold::supervisor
