#include "supervisor/rpc/server_methods.hpp"

#include "supervisor/calls/execution.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/session.hpp"
#include "supervisor/calls/metrics.hpp"

namespace pinfold::supervisor {
namespace {

bool may_oversee(Session& session, std::uint32_t owner) {
  return owner == session.caller().uid || session.services().policy->operators.includes(session.caller());
}

}  // namespace

void server_info(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  const ServerInfo& info = session.services().info;
  session.reply(call.id, {{"version", info.version},
                          {"protocol", info.protocol},
                          {"features", info.features},
                          {"cgroup", info.cgroup},
                          {"warnings", info.warnings},
                          {"policy", info.policy}});
}

void server_status(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  const Services& services = session.services();
  Json commands = Json::array();
  for (Execution* command : services.commands) {
    if (may_oversee(session, command->owner())) commands.push_back(command->status());
  }
  constexpr std::size_t kMaxListedBytes = 8 << 20;  // The reply must fit a line.
  std::size_t listed_bytes = 0;
  Json sandboxes = Json::array();
  for (const Handle* handle : services.sandboxes.all()) {
    if (!may_oversee(session, handle->owner)) continue;
    SandboxInfo info = handle->sandbox->info();
    for (auto& [name, value] : info.labels) value = services.log.redactor().redact(name, value);
    Json& entry = sandboxes.emplace_back(sandbox_json(info));
    entry["caller_uid"] = handle->owner;
    listed_bytes += json_bytes(entry);
    if (listed_bytes <= kMaxListedBytes) continue;
    // Null, unlike an empty list, says that they were left out.
    entry["labels"] = nullptr;
    if (info.enforced.network == Network::kAllow) entry["enforced"]["allow"] = nullptr;
  }
  session.reply(call.id, {{"commands", std::move(commands)},
                          {"sandboxes", std::move(sandboxes)},
                          {"running", services.queue.running()},
                          {"max_running", services.bounds.max_running},
                          {"queued", services.queue.waiting()},
                          {"max_queued", services.bounds.max_queued},
                          {"stock", services.stock.count()},
                          {"max_stock", services.bounds.stock}});
}

void server_kill(Session& session, Call call) {
  Params params(std::move(call.params), "id");
  const std::string id = params.required_text("id");
  Services& services = session.services();
  const auto record = [&](const char* kind) {
    services.log.note("server.kill", random_id(), [&] { return session.record({{kind, id}}); });
    session.reply(call.id, Json::object());
  };
  for (Execution* command : services.commands) {
    if (command->id() != id || !may_oversee(session, command->owner())) continue;
    command->stop(Status::kCancelled);
    return record("exec");
  }
  for (const Handle* handle : services.sandboxes.all()) {
    if (handle->sandbox->id() != id || !may_oversee(session, handle->owner)) continue;
    services.sandboxes.close(handle->owner, id);
    return record("sandbox");
  }
  throw Error(ErrorCode::kNotFound,
              fmt::format("there is no command or sandbox '{:.64}' that you may end", id));
}

void server_metrics(Session& session, Call call) {
  const Params none(std::move(call.params), "");
  session.reply(call.id, {{"text", metrics_text(session.services())}});
}

}  // namespace pinfold::supervisor
