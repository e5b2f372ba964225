#include "clients/cpp/wire.hpp"

#include <algorithm>
#include <filesystem>

#include "base/base64.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "protocol/codec.hpp"
#include "protocol/views.hpp"

namespace pinfold::detail {
namespace {

/// The daemon knows the homes of accounts, and cannot know that $HOME names another.
template <class Request>
std::optional<std::string> shared_home(const Request& request) {
  const auto named = base::environment_value("HOME");
  if (!named || (!request.workspace && request.read_only_paths.empty() && request.writable_paths.empty()))
    return std::nullopt;
  std::error_code unreachable;
  const std::string home = std::filesystem::canonical(*named, unreachable);
  if (unreachable) return std::nullopt;
  const auto holds_it = [&](const std::string& path) {
    const std::string folder = std::filesystem::canonical(path, unreachable);
    return !unreachable && base::is_within(home, folder);
  };
  const bool shared = holds_it(request.workspace.value_or("")) ||
                      std::ranges::any_of(request.read_only_paths, holds_it) ||
                      std::ranges::any_of(request.writable_paths, holds_it);
  return shared ? std::optional(home) : std::nullopt;
}

template <class Request>
Request with_home(Request request) {
  if (!request.home) request.home = shared_home(request);
  return request;
}

/// The codec would refuse these too, but could not say which tool it was.
void check_schemas(const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) {
    if (tool.input_schema.empty() || Json::accept(tool.input_schema)) continue;
    throw Error(ErrorCode::kInvalidRequest,
                std::string("the input_schema of the tool ").append(tool.name).append(" is not JSON"));
  }
}

/// Null if there is no such member.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

template <class T>
void read(const Json& object, const char* key, T& field) {
  if (const Json& value = member(object, key); !value.is_null()) value.get_to(field);
}

template <class T>
void read(const Json& object, const char* key, std::optional<T>& field) {
  if (!member(object, key).is_null()) read(object, key, field.emplace());
}

/// `ascii` makes the text safe to print.
template <class T>
T read_with_text(const Json& json, bool ascii = false) {
  T value = protocol::read_message<T>(json);
  value.json = json.dump(-1, ' ', ascii);
  return value;
}

}  // namespace

Json request_json(const ExecRequest& request) {
  check_schemas(request.tools);
  return protocol::to_json(with_home(request));
}

Json request_json(const SandboxRequest& request) { return protocol::to_json(with_home(request)); }

Json request_json(const BorrowRequest& request) { return protocol::to_json(request); }

Json request_json(const CodeActRequest& request) {
  check_schemas(request.tools);
  CodeActRequest sent = request;
  sent.place = with_home(std::move(sent.place));
  return protocol::to_json(std::move(sent));
}

Json file_params(const std::string& sandbox, const std::string& path,
                 const std::optional<std::string>& user) {
  Json params{{"sandbox", sandbox}, {"path", path}};
  if (user) params["user"] = *user;
  return params;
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

ApprovalRequest read_approval(const Json& params) {
  ApprovalRequest approval{.request = protocol::read_shown(params), .json = params.dump(-1, ' ', true)};
  read(params, "rule", approval.rule);
  read(params, "approval", approval.approval);
  read(params, "method", approval.method);
  read(member(params, "caller"), "uid", approval.caller_uid);
  read(member(params, "caller"), "program", approval.caller_program);
  read(params, "expires_unix", approval.expires_unix);
  read(params, "path", approval.path);
  read(params, "offset", approval.offset);
  read(params, "mode", approval.mode);
  read(params, "names", approval.names);
  read(params, "tool", approval.tool);
  read(params, "to_host", approval.to_host);
  read(params, "to_port", approval.to_port);
  if (const Json& content = member(params, "base64"); !content.is_null())
    approval.content = read_bytes(content);
  if (const Json& arguments = member(params, "arguments"); !arguments.is_null())
    approval.arguments = arguments.dump();
  // An approver must not be shown less than what is asked for.
  for (const Json& name : member(params, "permit")) {
    if (!from_name<Permit>(name.get_ref<const std::string&>()))
      approval.rule.append(", with the permit ").append(name.dump());
  }
  return approval;
}

CodeActResult read_codeact_result(const Json& json) { return read_with_text<CodeActResult>(json); }

ExecResult read_result(const Json& json) { return read_with_text<ExecResult>(json); }

ServerStatus read_status(const Json& json) { return read_with_text<ServerStatus>(json, true); }

Artifact read_artifact(const Json& json) { return protocol::read_message<Artifact>(json); }

FolderResult read_folder_result(const Json& json) { return protocol::read_message<FolderResult>(json); }

SandboxInfo read_sandbox(const Json& json) { return protocol::read_message<SandboxInfo>(json); }

ServerInfo read_server_info(const Json& json) { return protocol::read_message<ServerInfo>(json); }

SnapshotInfo read_snapshot(const Json& json) { return protocol::read_message<SnapshotInfo>(json); }

ChangeSetInfo read_change_set(const Json& json) { return protocol::read_message<ChangeSetInfo>(json); }

std::optional<Changes> read_changes_of(const Json& result) {
  const Json& changes = member(result, "changes");
  return changes.is_null() ? std::nullopt : std::optional(protocol::read_message<Changes>(changes));
}

Error read_error(const Json& error) {
  const auto reply = protocol::read_message<protocol::ErrorReply>(error);
  return {reply.data.error_code, reply.message, reply.data.number.value_or(0)};
}

Error error_for(const base::Failure& failure) {
  ErrorCode code = ErrorCode::kCommandUnavailable;
  const base::Cause cause = failure.blaming_caller().cause();
  if (cause == base::Cause::kInvalid) code = ErrorCode::kInvalidRequest;
  if (cause == base::Cause::kDenied) code = ErrorCode::kPolicyDenied;
  if (cause == base::Cause::kNotFound) code = ErrorCode::kNotFound;
  if (cause == base::Cause::kBusy) code = ErrorCode::kBusy;
  if (failure.os_error() == EFBIG) code = ErrorCode::kTooLarge;
  return {code, failure.what(), failure.os_error()};
}

std::string read_bytes(const Json& json) {
  auto bytes = base::from_base64(json.get_ref<const std::string&>());
  if (!bytes) throw Error(ErrorCode::kInternalError, "the daemon sent malformed base64");
  return std::move(*bytes);
}

}  // namespace pinfold::detail
