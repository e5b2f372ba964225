#include "supervisor/rpc/exec_json.hpp"

#include <fmt/format.h>

#include "base/base64.hpp"
#include "supervisor/rpc/params.hpp"

namespace pinfold::supervisor {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::optional<Artifact>& artifact) { return artifact ? artifact_json(*artifact) : Json(); }

Json limits_json(const Limits& limits) {
  return {{"cpus", or_null(limits.cpus)},
          {"memory_bytes", or_null(limits.memory_bytes)},
          {"pids", or_null(limits.pids)},
          {"scratch_bytes", or_null(limits.scratch_bytes)}};
}

Json stream_json(StreamResult stream) {
  Json json{{"bytes", stream.bytes},
            {"dropped_bytes", stream.dropped_bytes},
            {"lossy", stream.lossy},
            {"sha256", stream.sha256},
            {"artifact", or_null(stream.artifact)},
            {"artifact_error", or_null(stream.artifact_error)}};
  json["text"] = std::move(stream.text);
  if (stream.data) json["base64"] = base::to_base64(*stream.data);
  if (stream.tail_data) json["tail_base64"] = base::to_base64(*stream.tail_data);
  return json;
}

std::string sandbox_keys_and(std::string_view others) {
  return fmt::format("backend profile image workspace read_only_paths network limits {}", others);
}

template <class Request>
void read_sandbox_keys(Params& params, Request& request) {
  Params limits = params.object("limits", "cpus memory_bytes pids scratch_bytes");
  request.backend = params.choice<Backend>("backend");
  request.profile = params.text("profile");
  request.image = params.text("image");
  request.workspace = params.text("workspace");
  request.read_only_paths = params.texts("read_only_paths").value_or(std::vector<std::string>{});
  request.network = params.choice<Network>("network");
  request.limits = {limits.number("cpus"), limits.count("memory_bytes"), limits.count("pids"),
                    limits.count("scratch_bytes")};
}

}  // namespace

Json enforced_json(const Enforced& enforced) {
  Json json = limits_json(enforced.limits);
  json["network"] = name_of(enforced.network);
  return json;
}

SandboxRequest read_sandbox_params(Json object) {
  Params params(std::move(object), sandbox_keys_and("command_timeout_seconds idle_timeout_seconds labels"));
  SandboxRequest request;
  read_sandbox_keys(params, request);
  request.command_timeout_seconds = params.number("command_timeout_seconds");
  request.idle_timeout_seconds = params.number("idle_timeout_seconds");
  request.labels = params.texts_by_name("labels");
  return request;
}

Json sandbox_json(const SandboxInfo& info) {
  return {{"sandbox", info.id},
          {"backend", name_of(info.backend)},
          {"state", info.state},
          {"generation", info.generation},
          {"workspace", or_null(info.workspace)},
          {"image", or_null(info.image)},
          {"enforced", enforced_json(info.enforced)},
          {"labels", info.labels},
          {"warnings", info.warnings}};
}

ExecParams read_exec_params(Json object) {
  Params params(std::move(object),
                sandbox_keys_and(
                    "command argv sandbox user cwd env stdin stdin_base64 "
                    "stdin_open timeout_seconds deadline_unix capture body_limits merge_streams exact_bytes "
                    "live_output labels"));
  Params capture = params.object("capture", "head_bytes tail_bytes save_bytes");
  Params body = params.object("body_limits", "max_chars preview_chars");
  auto argv = params.texts("argv");
  if (argv && argv->empty()) throw Error(ErrorCode::kInvalidRequest, "argv is empty: it must name a program");
  ExecRequest request;
  request.command = params.text("command");
  request.argv = std::move(argv).value_or(std::vector<std::string>{});
  read_sandbox_keys(params, request);
  request.sandbox = params.text("sandbox");
  request.user = params.text("user");
  request.cwd = params.text("cwd");
  request.env = params.texts_by_name("env");
  request.stdin_data = params.bytes("stdin", "stdin_base64");
  request.stdin_open = params.flag("stdin_open");
  request.timeout_seconds = params.number("timeout_seconds");
  request.deadline_unix = params.number("deadline_unix");
  request.capture = {capture.count("head_bytes"), capture.count("tail_bytes"), capture.count("save_bytes")};
  request.body_limits = {body.count("max_chars"), body.count("preview_chars")};
  request.merge_streams = params.flag("merge_streams");
  request.exact_bytes = params.flag("exact_bytes");
  request.labels = params.texts_by_name("labels");
  return {std::move(request), params.flag("live_output")};
}

Json approval_json(const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  // The operator's values are for commands, not for whoever is asked.
  auto env = request.env;
  Json set = Json::array();
  for (const auto& variable : plan.profile->env.set) {
    if (env.erase(variable.name) > 0) set.push_back(variable.name);
  }
  return {{"rule", or_null(plan.confirm)},
          {"command", or_null(request.command)},
          {"argv", request.argv.empty() ? Json() : Json(request.argv)},
          {"sandbox", or_null(request.sandbox)},
          {"image", or_null(plan.image)},
          {"user", or_null(request.user)},
          {"backend", name_of(plan.backend)},
          {"profile", plan.profile->name},
          {"writes", name_of(plan.effective_writes())},
          {"workspace", or_null(request.workspace)},
          {"read_only_paths", request.read_only_paths},
          {"network", name_of(plan.network)},
          {"limits", limits_json(plan.limits)},
          {"cwd", or_null(request.cwd)},
          {"env", env},
          {"env_set", set},
          {"stdin_base64", request.stdin_data ? Json(base::to_base64(*request.stdin_data)) : Json()},
          {"stdin_open", request.stdin_open},
          {"timeout_seconds", plan.timeout.seconds},
          {"labels", request.labels}};
}

Json artifact_json(const Artifact& artifact) {
  return {
      {"id", artifact.id},     {"bytes", artifact.bytes},           {"sha256", artifact.sha256},
      {"name", artifact.name}, {"media_type", artifact.media_type}, {"expires_unix", artifact.expires_unix}};
}

Json result_json(ExecResult result) {
  Json json{{"id", result.id},
            {"backend", name_of(result.backend)},
            {"status", name_of(result.status)},
            {"started", result.started},
            {"exit_code", or_null(result.exit_code)},
            {"signal", or_null(result.signal)},
            {"os_error", or_null(result.os_error)},
            {"error_code", result.error_code ? Json(name_of(*result.error_code)) : Json()},
            {"duration_seconds", result.duration_seconds},
            {"deadline_source", name_of(result.deadline_source)},
            {"artifact", or_null(result.artifact)},
            {"artifact_error", or_null(result.artifact_error)},
            {"usage",
             {{"cpu_seconds", or_null(result.usage.cpu_seconds)},
              {"peak_memory_bytes", or_null(result.usage.peak_memory_bytes)}}},
            {"limits_hit", result.limits_hit},
            {"enforced", enforced_json(result.enforced)},
            {"generation", or_null(result.generation)},
            {"warnings", result.warnings}};

  json["stdout"] = stream_json(std::move(result.stdout_stream));
  json["stderr"] = stream_json(std::move(result.stderr_stream));
  json["body"] = std::move(result.body);
  return json;
}

}  // namespace pinfold::supervisor
