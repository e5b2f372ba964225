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
          {"scratch_bytes", or_null(limits.scratch_bytes)},
          {"file_bytes", or_null(limits.file_bytes)}};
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
  return fmt::format("backend profile image workspace read_only_paths network limits permit home {}", others);
}

template <class Request>
void read_sandbox_keys(Params& params, Request& request) {
  Params limits = params.object("limits", "cpus memory_bytes pids scratch_bytes file_bytes");
  request.backend = params.choice<Backend>("backend");
  request.profile = params.text("profile");
  request.image = params.text("image");
  request.workspace = params.text("workspace");
  request.read_only_paths = params.texts("read_only_paths").value_or(std::vector<std::string>{});
  request.home = params.text("home");
  for (const std::string& name : params.texts("permit").value_or(std::vector<std::string>{})) {
    const auto permit = from_name<Permit>(name);
    if (!permit)
      invalid(
          fmt::format("permit must list some of {}, not '{:.40}'", fmt::join(kNames<Permit>, ", "), name));
    request.permit.push_back(*permit);
  }
  if (params.holds_object("network")) {
    const auto hosts = params.object("network", "allow").texts("allow");
    if (!hosts) invalid("network.allow is missing");
    request.network = Network::kAllow;
    request.allow_hosts = *hosts;
  } else {
    request.network = params.choice<Network>("network");
    if (request.network == Network::kAllow) invalid(R"(network needs the hosts: {"allow": ["example.org"]})");
  }
  request.limits = {limits.number("cpus"), limits.count("memory_bytes"), limits.count("pids"),
                    limits.count("scratch_bytes"), limits.count("file_bytes")};
}

std::vector<Tool> read_tools(Params& params) {
  Json list = params.take("tools");
  if (!list.is_null() && !list.is_array())
    invalid("tools must be an array of {name, description, input_schema}");
  std::vector<Tool> tools;
  for (Json& entry : list) {
    const std::string prefix = fmt::format("tools[{}]", tools.size());
    if (!entry.is_object()) invalid(prefix + " must be an object");
    Params tool(std::move(entry), "name description input_schema", prefix + ".");
    const Json schema = tool.take("input_schema");
    if (!schema.is_null() && !schema.is_object()) invalid(prefix + ".input_schema must be an object");
    tools.push_back({tool.required_text("name"), tool.text("description").value_or(""),
                     schema.is_null() ? "" : schema.dump()});
  }
  return tools;
}

std::string shared_keys_and(std::string_view others) {
  return sandbox_keys_and(fmt::format(
      "sandbox user cwd env deadline_unix capture body_limits labels tools max_tool_calls context {}",
      others));
}

/// What `exec` and `codeact.run` have in common.
ExecRequest read_shared_keys(Params& params) {
  Params capture = params.object("capture", "head_bytes tail_bytes save_bytes");
  Params body = params.object("body_limits", "max_chars preview_chars");
  ExecRequest request;
  read_sandbox_keys(params, request);
  request.sandbox = params.text("sandbox");
  request.user = params.text("user");
  request.cwd = params.text("cwd");
  request.env = params.texts_by_name("env");
  request.deadline_unix = params.number("deadline_unix");
  request.capture = {capture.count("head_bytes"), capture.count("tail_bytes"), capture.count("save_bytes")};
  request.body_limits = {body.count("max_chars"), body.count("preview_chars")};
  request.labels = params.texts_by_name("labels");
  request.tools = read_tools(params);
  request.max_tool_calls = params.count("max_tool_calls");
  request.context = params.text("context");
  return request;
}

}  // namespace

Json tool_names(const std::vector<Tool>& tools) {
  Json names = Json::array();
  for (const Tool& tool : tools) names.push_back(tool.name);
  return names;
}

Json permit_names(const std::vector<Permit>& permits) {
  Json names = Json::array();
  for (const Permit permit : permits) names.push_back(name_of(permit));
  return names;
}

Json enforced_json(const Enforced& enforced) {
  Json json = limits_json(enforced.limits);
  json["network"] = name_of(enforced.network);
  if (enforced.network == Network::kAllow) json["allow"] = enforced.allow_hosts;
  return json;
}

SandboxRequest read_sandbox_params(Json object) {
  Params params(
      std::move(object),
      sandbox_keys_and("command_timeout_seconds idle_timeout_seconds close_on_disconnect labels shell"));
  SandboxRequest request;
  read_sandbox_keys(params, request);
  request.command_timeout_seconds = params.number("command_timeout_seconds");
  request.idle_timeout_seconds = params.number("idle_timeout_seconds");
  request.shell = params.text("shell");
  request.close_on_disconnect = params.flag("close_on_disconnect");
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

TtySize read_tty_size(Params& params) {
  const auto side = [&params](const char* key) {
    const std::uint64_t cells = params.count(key).value_or(0);
    if (cells == 0 || cells > UINT16_MAX) invalid(fmt::format("{} must be from 1 to {}", key, UINT16_MAX));
    return static_cast<std::uint16_t>(cells);
  };
  return {side("rows"), side("columns")};
}

ExecParams read_exec_params(Json object) {
  Params params(std::move(object),
                shared_keys_and(
                    "command shell argv code language interpreter reset_context stdin stdin_base64 "
                    "stdin_open tty tty_size timeout_seconds merge_streams exact_bytes live_output detach"));
  auto argv = params.texts("argv");
  if (argv && argv->empty()) invalid("argv is empty: it must name a program");
  ExecRequest request = read_shared_keys(params);
  request.command = params.text("command");
  request.shell = params.text("shell");
  request.argv = std::move(argv).value_or(std::vector<std::string>{});
  request.code = params.text("code");
  if (const auto name = params.text("language")) {
    request.language = language_named(*name);
    if (!request.language) invalid(fmt::format("language must be python or javascript, not '{:.40}'", *name));
  }
  request.interpreter = params.text("interpreter");
  request.reset_context = params.flag("reset_context");
  request.stdin_data = params.bytes("stdin", "stdin_base64");
  request.stdin_open = params.flag("stdin_open");
  request.tty = params.flag("tty");
  const bool sized = params.holds_object("tty_size");
  if (Params size = params.object("tty_size", "rows columns"); sized) request.tty_size = read_tty_size(size);
  request.timeout_seconds = params.number("timeout_seconds");
  request.merge_streams = params.flag("merge_streams");
  request.exact_bytes = params.flag("exact_bytes");
  return {std::move(request), params.flag("live_output"), params.flag("detach")};
}

CodeActRequest read_codeact_params(Json object) {
  Params params(std::move(object),
                shared_keys_and(
                    "task react max_steps command_timeout_seconds instructions system_prompt interpreters"));
  CodeActRequest request{.task = params.required_text("task"),
                         .react = params.flag("react"),
                         .max_steps = params.count("max_steps"),
                         .command_timeout_seconds = params.number("command_timeout_seconds"),
                         .instructions = params.text("instructions"),
                         .system_prompt = params.text("system_prompt"),
                         .place = read_shared_keys(params)};
  request.tools = std::exchange(request.place.tools, {});
  request.deadline_unix = request.place.deadline_unix;
  Params interpreters = params.object("interpreters", "python javascript");
  for (const Language language : {Language::kPython, Language::kJavascript}) {
    if (auto program = interpreters.text(std::string(name_of(language))))
      request.interpreters[language] = std::move(*program);
  }
  return request;
}

Json codeact_json(const CodeActResult& result) {
  return {{"id", result.id},
          {"status", name_of(result.status)},
          {"output", or_null(result.output)},
          {"result", Json::parse(result.result.value_or("null"))},
          {"steps", result.steps},
          {"warnings", result.warnings},
          {"error", or_null(result.error)}};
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
          {"shell", or_null(request.shell)},
          {"permit", permit_names(request.permit)},
          {"argv", request.argv.empty() ? Json() : Json(request.argv)},
          {"code", or_null(request.code)},
          {"language", request.language ? Json(name_of(*request.language)) : Json()},
          {"interpreter", or_null(request.interpreter)},
          {"context", or_null(request.context)},
          {"tools", tool_names(request.tools)},
          {"sandbox", or_null(request.sandbox)},
          {"image", or_null(plan.image)},
          {"user", or_null(request.user)},
          {"backend", name_of(plan.backend)},
          {"profile", plan.profile->name},
          {"writes", name_of(plan.effective_writes())},
          {"workspace", or_null(request.workspace)},
          {"read_only_paths", request.read_only_paths},
          {"network", name_of(plan.network)},
          {"allow", plan.allow_hosts},
          {"limits", limits_json(plan.limits)},
          {"cwd", or_null(request.cwd)},
          {"env", env},
          {"env_set", set},
          {"stdin_base64", request.stdin_data ? Json(base::to_base64(*request.stdin_data)) : Json()},
          {"stdin_open", request.stdin_open},
          {"tty", request.tty},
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

  json["result"] = result.result ? Json::parse(*result.result) : Json();
  json["network_refusals"] = Json::array();
  for (const auto& [host, port, reason] : result.network_refusals)
    json["network_refusals"].push_back({{"host", host}, {"port", port}, {"reason", reason}});
  json["notices"] = result.notices;
  json["stock"] = or_null(result.stock);
  json["result_error"] = or_null(result.result_error);
  json["exception"] = json["context"] = nullptr;
  if (const auto& raised = result.exception)
    json["exception"] = {
        {"type", raised->type}, {"message", raised->message}, {"line", or_null(raised->line)}};
  if (const auto& context = result.context)
    json["context"] = {{"name", context->name}, {"fresh", context->fresh}, {"lost", context->lost}};
  json["stdout"] = stream_json(std::move(result.stdout_stream));
  json["stderr"] = stream_json(std::move(result.stderr_stream));
  json["body"] = std::move(result.body);
  return json;
}

}  // namespace pinfold::supervisor
