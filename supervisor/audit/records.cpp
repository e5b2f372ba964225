#include "supervisor/audit/records.hpp"

#include <algorithm>

#include "base/sha256.hpp"
#include "supervisor/rpc/exec_json.hpp"

namespace pinfold::supervisor {
namespace {

template <class T>
void put(Json& record, const char* key, const std::optional<T>& value) {
  if (value) record[key] = *value;
}

Json stored_json(const Artifact& artifact) {
  return {{"id", artifact.id}, {"bytes", artifact.bytes}, {"sha256", artifact.sha256}};
}

void put_stream(Json& record, const StreamResult& stream) {
  record["bytes"] = stream.bytes;
  record["sha256"] = stream.sha256;
  if (stream.artifact) record["artifact"] = stored_json(*stream.artifact);
}

}  // namespace

Json caller_json(const policy::Caller& caller) {
  Json json;
  json["uid"] = caller.uid;
  json["gid"] = caller.gid;
  json["pid"] = caller.pid;
  json["program"] = caller.program.empty() ? Json() : Json(caller.program);
  return json;
}

Json plan_record(const policy::Caller& caller, const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  Json record;
  record["caller"] = caller_json(caller);
  record["policy"] = plan.policy->hash;
  record["profile"] = plan.profile->name;
  record["backend"] = name_of(plan.backend);
  record["enforced"] = enforced_json(plan.enforced());
  record["timeout_seconds"] = plan.timeout.seconds;
  record["writes"] = name_of(plan.effective_writes());
  put(record, "deadline_unix", request.deadline_unix);
  put(record, "command", request.command);
  if (request.shell != policy::kDefaultShell) put(record, "shell", request.shell);
  if (!request.permit.empty()) record["permit"] = permit_names(request.permit);
  if (!request.argv.empty()) record["argv"] = request.argv;
  put(record, "code", request.code);
  if (request.language) record["language"] = name_of(*request.language);
  put(record, "interpreter", request.interpreter);
  put(record, "context", request.context);
  if (!request.tools.empty()) record["tools"] = tool_names(request.tools);
  put(record, "workspace", request.workspace);
  put(record, "cwd", request.cwd);
  put(record, "image", plan.image);
  put(record, "user", request.user);
  if (!request.read_only_paths.empty()) record["read_only_paths"] = request.read_only_paths;
  if (!request.labels.empty()) record["labels"] = request.labels;
  for (const auto& [name, value] : request.env) record["env_names"].push_back(name);
  if (request.stdin_data) record["stdin_bytes"] = request.stdin_data->size();
  if (request.stdin_open) record["stdin_open"] = true;
  if (request.tty) record["tty"] = true;
  return record;
}

Json sandbox_record(const std::string& sandbox, const std::string& handle) {
  Json record;
  record["sandbox"] = sandbox;
  if (handle != sandbox) record["handle"] = handle;
  return record;
}

Json origin_record(const policy::Caller& caller, const char* kind, const std::string& id) {
  return {{"caller", caller_json(caller)}, {kind, id}};
}

Json result_record(const ExecResult& result) {
  Json record;
  record["status"] = name_of(result.status);
  record["started"] = result.started;
  record["duration_seconds"] = result.duration_seconds;
  record["deadline_source"] = name_of(result.deadline_source);
  put(record, "exit_code", result.exit_code);
  put(record, "signal", result.signal);
  put(record, "os_error", result.os_error);
  put(record, "generation", result.generation);
  if (result.error_code) record["error_code"] = name_of(*result.error_code);
  put(record, "stock", result.stock);
  if (result.exception) record["exception"] = result.exception->type;
  if (result.result)
    record["result"] = {{"bytes", result.result->size()}, {"sha256", base::sha256_of(*result.result)}};
  if (result.context) record["context_lost"] = result.context->lost;
  if (!result.limits_hit.empty()) record["limits_hit"] = result.limits_hit;
  if (!result.notices.empty()) record["notices"] = result.notices;
  put(record["usage"], "cpu_seconds", result.usage.cpu_seconds);
  put(record["usage"], "peak_memory_bytes", result.usage.peak_memory_bytes);
  put_stream(record["stdout"], result.stdout_stream);
  put_stream(record["stderr"], result.stderr_stream);
  if (result.artifact) record["artifact"] = stored_json(*result.artifact);
  return record;
}

Json refusal_record(const policy::Caller& caller, const policy::Policy& policy, const Error& error,
                    Json asked) {
  asked.update({{"caller", caller_json(caller)},
                {"policy", policy.hash},
                {"error_code", name_of(error.code())},
                {"message", error.what()}});
  return asked;
}

Json asked_record(const Json& params) {
  constexpr auto kTexts = detail::list("command", "shell", "code", "language", "interpreter", "context",
                                       "task", "backend", "profile", "image", "workspace", "network", "cwd",
                                       "user", "sandbox", "path", "artifact", "approval");
  Json record = Json::object();
  if (!params.is_object()) return record;
  for (const auto& [key, value] : params.get_ref<const Json::object_t&>()) {
    const bool flat =
        std::all_of(value.begin(), value.end(), [](const Json& part) { return part.is_string(); });
    if ((value.is_string() && std::ranges::count(kTexts, key) > 0) ||
        (flat && (value.is_array() ? key == "argv" || key == "read_only_paths" || key == "permit"
                                   : value.is_object() && key == "labels"))) {
      record[key] = value;
    } else if (key == "env" && value.is_object()) {
      for (const auto& item : value.items())
        record["env_names"].push_back(item.key().substr(0, item.key().find('=')));
    }
  }
  return record;
}

}  // namespace pinfold::supervisor
