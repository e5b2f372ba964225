#include "clients/cpp/wire.hpp"

#include <algorithm>
#include <filesystem>

#include "base/base64.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::detail {
namespace {

template <class T>
void put(Json& object, const char* key, const std::optional<T>& value) {
  if (!value) return;
  if constexpr (std::is_floating_point_v<T>) {
    // JSON would turn it into null, which means "the default".
    if (!std::isfinite(*value)) throw Error(ErrorCode::kInvalidRequest, std::string(key) + " is not finite");
  }
  if constexpr (std::is_enum_v<T>) {
    object[key] = name_of(*value);
  } else {
    object[key] = *value;
  }
}

/// The daemon knows the homes of accounts, and cannot know that $HOME names another.
template <class Request>
std::optional<std::string> shared_home(const Request& request) {
  const auto named = base::environment_value("HOME");
  if (!named || (!request.workspace && request.read_only_paths.empty())) return std::nullopt;
  std::error_code unreachable;
  const std::string home = std::filesystem::canonical(*named, unreachable);
  if (unreachable) return std::nullopt;
  const auto holds_it = [&](const std::string& path) {
    const std::string folder = std::filesystem::canonical(path, unreachable);
    return !unreachable && base::is_within(home, folder);
  };
  const bool shared =
      holds_it(request.workspace.value_or("")) || std::ranges::any_of(request.read_only_paths, holds_it);
  return shared ? std::optional(home) : std::nullopt;
}

template <class Request>
void put_sandbox_keys(Json& json, const Request& request) {
  put(json, "backend", request.backend);
  put(json, "profile", request.profile);
  put(json, "image", request.image);
  put(json, "workspace", request.workspace);
  if (!request.read_only_paths.empty()) json["read_only_paths"] = request.read_only_paths;
  put(json, "home", request.home ? request.home : shared_home(request));
  for (const Permit permit : request.permit) json["permit"].push_back(name_of(permit));
  put(json, "network", request.network);
  if (request.network == Network::kAllow || !request.allow_hosts.empty()) {
    if (request.network.value_or(Network::kAllow) != Network::kAllow)
      throw Error(ErrorCode::kInvalidRequest, "give only one of a network and hosts to allow");
    json["network"] = {{"allow", request.allow_hosts}};
  }
  put(json["limits"], "cpus", request.limits.cpus);
  put(json["limits"], "memory_bytes", request.limits.memory_bytes);
  put(json["limits"], "pids", request.limits.pids);
  put(json["limits"], "scratch_bytes", request.limits.scratch_bytes);
  put(json["limits"], "file_bytes", request.limits.file_bytes);
  if (!request.labels.empty()) json["labels"] = request.labels;
}

void put_tools(Json& json, const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) {
    Json schema = tool.input_schema.empty() ? Json() : Json::parse(tool.input_schema, nullptr, false);
    if (schema.is_discarded())
      throw Error(ErrorCode::kInvalidRequest, "the input_schema of the tool " + tool.name + " is not JSON");
    json["tools"].push_back(
        {{"name", tool.name}, {"description", tool.description}, {"input_schema", std::move(schema)}});
  }
}

/// What `exec` and `codeact.run` have in common.
Json shared_keys(const ExecRequest& request) {
  Json json = Json::object();
  put_sandbox_keys(json, request);
  put(json, "sandbox", request.sandbox);
  put(json, "user", request.user);
  put(json, "cwd", request.cwd);
  if (!request.env.empty()) json["env"] = request.env;
  put(json, "deadline_unix", request.deadline_unix);
  put(json["capture"], "head_bytes", request.capture.head_bytes);
  put(json["capture"], "tail_bytes", request.capture.tail_bytes);
  put(json["capture"], "save_bytes", request.capture.save_bytes);
  put(json["body_limits"], "max_chars", request.body_limits.max_chars);
  put(json["body_limits"], "preview_chars", request.body_limits.preview_chars);
  put(json, "max_tool_calls", request.max_tool_calls);
  put(json, "context", request.context);
  return json;
}

/// Null if there is no such member.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

template <class T>
std::optional<T> get(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) return std::nullopt;
  if constexpr (std::is_enum_v<T>) {
    return from_name<T>(value.get<std::string>()).value_or(T{});
  } else if constexpr (std::is_same_v<T, Artifact>) {
    return read_artifact(value);
  } else {
    return value.get<T>();
  }
}

template <class T>
void read(const Json& object, const char* key, std::optional<T>& field) {
  field = get<T>(object, key);
}

template <class T>
void read(const Json& object, const char* key, T& field) {
  if (auto value = get<T>(object, key)) field = std::move(*value);
}

std::optional<std::string> bytes_in(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_null() ? std::nullopt : std::optional(read_bytes(value));
}

std::optional<std::string> json_text_in(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_null() ? std::nullopt : std::optional(value.dump());
}

Limits read_limits(const Json& json) {
  return {get<double>(json, "cpus"), get<std::uint64_t>(json, "memory_bytes"),
          get<std::uint64_t>(json, "pids"), get<std::uint64_t>(json, "scratch_bytes"),
          get<std::uint64_t>(json, "file_bytes")};
}

Enforced read_enforced(const Json& parent) {
  const Json& json = member(parent, "enforced");
  Enforced enforced{.limits = read_limits(json)};
  read(json, "network", enforced.network);
  read(json, "allow", enforced.allow_hosts);
  return enforced;
}

StreamResult read_stream(const Json& json) {
  StreamResult stream{.data = bytes_in(json, "base64"), .tail_data = bytes_in(json, "tail_base64")};
  read(json, "text", stream.text);
  read(json, "bytes", stream.bytes);
  read(json, "dropped_bytes", stream.dropped_bytes);
  read(json, "lossy", stream.lossy);
  read(json, "sha256", stream.sha256);
  read(json, "artifact", stream.artifact);
  read(json, "artifact_error", stream.artifact_error);
  return stream;
}

}  // namespace

Json request_json(const ExecRequest& request) {
  Json json = shared_keys(request);
  put(json, "command", request.command);
  put(json, "shell", request.shell);
  if (!request.argv.empty()) json["argv"] = request.argv;
  put(json, "code", request.code);
  put(json, "language", request.language);
  put(json, "interpreter", request.interpreter);
  put_tools(json, request.tools);
  if (request.reset_context) json["reset_context"] = true;
  if (request.stdin_data) json["stdin_base64"] = base::to_base64(*request.stdin_data);
  json["stdin_open"] = request.stdin_open;
  if (request.tty) json["tty"] = true;
  if (const auto size = request.tty_size)
    json["tty_size"] = {{"rows", size->rows}, {"columns", size->columns}};
  put(json, "timeout_seconds", request.timeout_seconds);
  json["merge_streams"] = request.merge_streams;
  json["exact_bytes"] = request.exact_bytes;
  return json;
}

Json request_json(const CodeActRequest& request) {
  Json json = shared_keys(request.place);
  json["task"] = request.task;
  json["react"] = request.react;
  put_tools(json, request.tools);
  put(json, "max_steps", request.max_steps);
  put(json, "command_timeout_seconds", request.command_timeout_seconds);
  put(json, "deadline_unix", request.deadline_unix);
  put(json, "instructions", request.instructions);
  put(json, "system_prompt", request.system_prompt);
  for (const auto& [language, program] : request.interpreters)
    json["interpreters"][name_of(language)] = program;
  return json;
}

CodeActEvent read_event(const Json& params) {
  CodeActEvent event{.json = params.dump()};
  read(params, "type", event.type);
  read(params, "step", event.step);
  read(params, "name", event.tool);
  for (const char* key : {"text", "code", "error", "feedback", "output"}) read(params, key, event.text);
  for (const char* key : {"arguments", "result"}) {
    if (params.contains(key)) event.text = params[key].dump();
  }
  return event;
}

CodeActResult read_codeact_result(const Json& json) {
  CodeActResult result{.result = json_text_in(json, "result"), .json = json.dump()};
  read(json, "id", result.id);
  read(json, "status", result.status);
  read(json, "output", result.output);
  read(json, "steps", result.steps);
  read(json, "warnings", result.warnings);
  read(json, "error", result.error);
  return result;
}

Json request_json(const SandboxRequest& request) {
  Json json = Json::object();
  put_sandbox_keys(json, request);
  put(json, "command_timeout_seconds", request.command_timeout_seconds);
  put(json, "idle_timeout_seconds", request.idle_timeout_seconds);
  put(json, "shell", request.shell);
  if (request.close_on_disconnect) json["close_on_disconnect"] = true;
  return json;
}

Json request_json(const BorrowRequest& request) {
  Json json = Json::object();
  put(json, "cwd", request.cwd);
  put(json, "writes", request.writes);
  put(json, "command_timeout_seconds", request.command_timeout_seconds);
  return json;
}

SandboxInfo read_sandbox(const Json& json) {
  SandboxInfo info{.enforced = read_enforced(json)};
  read(json, "sandbox", info.id);
  read(json, "backend", info.backend);
  read(json, "state", info.state);
  read(json, "generation", info.generation);
  read(json, "workspace", info.workspace);
  read(json, "image", info.image);
  read(json, "labels", info.labels);
  read(json, "warnings", info.warnings);
  return info;
}

ApprovalRequest read_approval(const Json& params) {
  ApprovalRequest approval;
  ExecRequest& request = approval.request;
  read(params, "rule", approval.rule);
  read(params, "approval", approval.approval);
  read(params, "method", approval.method);
  read(member(params, "caller"), "uid", approval.caller_uid);
  read(member(params, "caller"), "program", approval.caller_program);
  read(params, "expires_unix", approval.expires_unix);
  read(params, "path", approval.path);
  read(params, "offset", approval.offset);
  read(params, "mode", approval.mode);
  approval.content = bytes_in(params, "base64").value_or("");
  approval.json = params.dump(-1, ' ', true);
  read(params, "command", request.command);
  read(params, "shell", request.shell);
  for (const Json& name : member(params, "permit")) {
    const auto permit = from_name<Permit>(name.get_ref<const std::string&>());
    // An approver must not be shown less than what is asked for.
    if (permit) request.permit.push_back(*permit);
    if (!permit) approval.rule.append(", with the permit " + name.dump());
  }
  read(params, "argv", request.argv);
  read(params, "code", request.code);
  read(params, "language", request.language);
  read(params, "interpreter", request.interpreter);
  read(params, "context", request.context);
  for (const Json& name : member(params, "tools")) request.tools.push_back({name});
  read(params, "tool", approval.tool);
  approval.arguments = json_text_in(params, "arguments").value_or("");
  read(params, "sandbox", request.sandbox);
  read(params, "user", request.user);
  read(params, "image", request.image);
  read(params, "backend", request.backend);
  read(params, "profile", request.profile);
  read(params, "workspace", request.workspace);
  read(params, "read_only_paths", request.read_only_paths);
  read(params, "network", request.network);
  read(params, "allow", request.allow_hosts);
  read(params, "tty", request.tty);
  read(params, "cwd", request.cwd);
  read(params, "env", request.env);
  read(params, "stdin_open", request.stdin_open);
  read(params, "timeout_seconds", request.timeout_seconds);
  read(params, "labels", request.labels);
  request.limits = read_limits(member(params, "limits"));
  request.stdin_data = bytes_in(params, "stdin_base64");
  return approval;
}

Artifact read_artifact(const Json& json) {
  Artifact artifact;
  read(json, "id", artifact.id);
  read(json, "bytes", artifact.bytes);
  read(json, "sha256", artifact.sha256);
  read(json, "name", artifact.name);
  read(json, "media_type", artifact.media_type);
  read(json, "expires_unix", artifact.expires_unix);
  return artifact;
}

ExecResult read_result(const Json& json) {
  ExecResult result;
  read(json, "id", result.id);
  read(json, "backend", result.backend);
  read(json, "status", result.status);
  read(json, "started", result.started);
  read(json, "exit_code", result.exit_code);
  read(json, "signal", result.signal);
  read(json, "os_error", result.os_error);
  read(json, "error_code", result.error_code);
  read(json, "duration_seconds", result.duration_seconds);
  read(json, "deadline_source", result.deadline_source);
  read(json, "body", result.body);
  read(json, "artifact", result.artifact);
  read(json, "artifact_error", result.artifact_error);
  read(json, "notices", result.notices);
  read(json, "limits_hit", result.limits_hit);
  read(json, "warnings", result.warnings);
  read(member(json, "usage"), "cpu_seconds", result.usage.cpu_seconds);
  read(member(json, "usage"), "peak_memory_bytes", result.usage.peak_memory_bytes);
  read(json, "generation", result.generation);
  result.result = json_text_in(json, "result");
  read(json, "stock", result.stock);
  read(json, "result_error", result.result_error);
  if (const Json& raised = member(json, "exception"); raised.is_object())
    result.exception = {raised.value("type", ""), raised.value("message", ""),
                        get<std::uint64_t>(raised, "line")};
  if (const Json& context = member(json, "context"); context.is_object())
    result.context = {context.value("name", ""), context.value("fresh", false), context.value("lost", false)};
  for (const Json& refusal : member(json, "network_refusals"))
    result.network_refusals.push_back({refusal.at("host"), refusal.at("port"), refusal.at("reason")});
  result.enforced = read_enforced(json);
  result.stdout_stream = read_stream(member(json, "stdout"));
  result.stderr_stream = read_stream(member(json, "stderr"));
  result.json = json.dump();
  return result;
}

ServerInfo read_server_info(const Json& json) {
  ServerInfo info;
  read(json, "version", info.version);
  read(json, "protocol", info.protocol);
  read(json, "features", info.features);
  read(json, "cgroup", info.cgroup);
  read(json, "policy", info.policy);
  read(json, "warnings", info.warnings);
  return info;
}

ServerStatus read_status(const Json& json) {
  ServerStatus status{.json = json.dump(-1, ' ', true)};
  for (const Json& entry : member(json, "commands")) {
    CommandStatus& command = status.commands.emplace_back();
    read(entry, "id", command.id);
    read(entry, "caller_uid", command.caller_uid);
    read(entry, "state", command.state);
    read(entry, "backend", command.backend);
    read(entry, "profile", command.profile);
    read(entry, "sandbox", command.sandbox);
    read(entry, "age_seconds", command.age_seconds);
    read(entry, "summary", command.summary);
  }
  for (const Json& entry : member(json, "sandboxes"))
    status.sandboxes.push_back({read_sandbox(entry), entry.at("caller_uid")});
  read(json, "running", status.running);
  read(json, "max_running", status.max_running);
  read(json, "queued", status.queued);
  read(json, "max_queued", status.max_queued);
  read(json, "stock", status.stock);
  read(json, "max_stock", status.max_stock);
  return status;
}

Error read_error(const Json& error) {
  return {get<ErrorCode>(member(error, "data"), "error_code").value_or(ErrorCode::kUnrecognised),
          get<std::string>(error, "message").value_or(""),
          get<int>(member(error, "data"), "errno").value_or(0)};
}

std::string read_bytes(const Json& json) {
  auto bytes = base::from_base64(json.get_ref<const std::string&>());
  if (!bytes) throw Error(ErrorCode::kCommandUnavailable, "the daemon sent malformed base64");
  return std::move(*bytes);
}

}  // namespace pinfold::detail
