#include "clients/mcp/tools.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "clients/cli/nearest.hpp"
#include "clients/mcp/changes.hpp"

namespace pinfold::mcp {
namespace {

constexpr std::size_t kPageBytes = 40'000;
constexpr std::size_t kMaxImageBytes = 4 << 20;
constexpr std::size_t kMaxResourceBytes = 16 << 20;
constexpr std::string_view kScheme = "pinfold://artifact/";

/// Returns the tools by name. `list_tools` adds what all their schemas share. One with "modes" is only for a
/// workspace in one of those.
const Json& catalogue() {
  static const Json kTools = Json::parse(
#include "tools.json.inc"
  );
  return kTools;
}

bool has_type(const Json& value, const Json& type) {
  if (type == "string") return value.is_string();
  if (type == "boolean") return value.is_boolean();
  if (type == "object" || type == "array")
    return type == value.type_name() &&
           std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return type == "number" || (number >= 0 && number <= 0x1p53 && number == std::floor(number));
}

std::string type_in_words(const Json& property) {
  const std::string type = property.at("type");
  if (type == "object") return "object, whose values are strings";
  if (type == "array") return "array of strings";
  return property.contains("minimum") ? type + ", from 0 up" : type;
}

std::string suggest_member(const std::string& typed, const Json& object) {
  std::vector<std::string> names;
  for (const auto& member : object.items()) names.push_back(member.key());
  return cli::suggest_nearest(typed, names);
}

/// Picks out the arguments that every file call takes.
Json file_named_in(const Json& arguments) {
  return {{"path", arguments.at("path")}, {"user", arguments.value("user", Json())}};
}

/// A null counts as left out. What passes goes to the daemon, so nothing unknown may.
Json checked(const Json& schema, const Json& given) {
  const auto refuse = [](const std::string& cause) { throw Error(ErrorCode::kInvalidRequest, cause); };
  if (!given.is_object() && !given.is_null()) refuse("arguments must be an object");
  Json arguments = Json::object();
  for (const auto& [name, value] : given.items()) {
    const auto property = schema.at("properties").find(name);
    if (property == schema.at("properties").end())
      refuse(fmt::format("unknown argument '{}'{}", name, suggest_member(name, schema.at("properties"))));
    if (value.is_null()) continue;
    if (!has_type(value, property->at("type")))
      refuse(fmt::format("{} must be of type {}", name, type_in_words(*property)));
    arguments[name] = value;
  }
  for (const Json& name : schema.at("required")) {
    if (!arguments.contains(name)) refuse(name.get<std::string>() + " is missing");
  }
  return arguments;
}

const char* image_type(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n")) return "image/png";
  if (bytes.starts_with("\xFF\xD8\xFF")) return "image/jpeg";
  return bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a") ? "image/gif" : nullptr;
}

/// Describes an artifact as a list of resources or a link to one does.
Json resource_for(const Json& artifact) {
  return {{"uri", std::string(kScheme) + artifact.at("id").get<std::string>()},
          {"name", artifact.at("name")},
          {"mimeType", artifact.at("media_type")},
          {"size", artifact.at("bytes")}};
}

class ToolCall {
 public:
  ToolCall(Session& session, const Request& request, Cancellation& cancellation)
      : session_(session), cancellation_(cancellation), takes_links_(request.version >= "2025-06-18") {}

  Json run(const std::string& name, const Json& given) {
    static const std::map<std::string, void (ToolCall::*)(const Json&)> kActions{
        {"exec_command", &ToolCall::exec},           {"run_python", &ToolCall::exec},
        {"run_cell", &ToolCall::run_cell},           {"start_command", &ToolCall::start_command},
        {"read_command", &ToolCall::read_command},   {"write_command", &ToolCall::write_command},
        {"kill_command", &ToolCall::kill_command},   {"read_file", &ToolCall::read_file},
        {"write_file", &ToolCall::write_file},       {"publish_artifact", &ToolCall::publish},
        {"read_artifact", &ToolCall::read_artifact}, {"reset_sandbox", &ToolCall::reset_sandbox},
        {"list_changes", &ToolCall::list_changes},   {"diff_changes", &ToolCall::diff_changes},
        {"undo_changes", &ToolCall::undo_changes},   {"discard_changes", &ToolCall::discard_changes}};
    try {
      (this->*kActions.at(name))(checked(catalogue().at(name).at("inputSchema"), given));
    } catch (const Error& error) {
      failed_ = true;
      say(fmt::format("{}: {}", name_of(error.code()), error.what()));
      if (error.os_error() == EAGAIN) suggest_reset();
    }
    return {{"content", std::move(content_)}, {"isError", failed_}};
  }

 private:
  Json call(const char* method, Json params) {
    return session_.call(method, std::move(params), cancellation_);
  }

  void say(const std::string& text) { content_.push_back({{"type", "text"}, {"text", text}}); }

  void suggest_reset() {
    say("[The sandbox ran out of processes. If commands keep failing, call reset_sandbox: it ends every "
        "process and keeps the files.]");
  }

  void show_result(const Json& result, const std::string& text) {
    failed_ = !result.at("error_code").is_null();
    say(text);
    session_.tell_if_held(result);
    const Json& limits = result.at("limits_hit");
    if (result.at("os_error") == "EAGAIN" || std::find(limits.begin(), limits.end(), "pids") != limits.end())
      suggest_reset();
  }

  void offer(const Json& artifact) {
    session_.remember(artifact);
    if (takes_links_) content_.emplace_back(resource_for(artifact))["type"] = "resource_link";
  }

  /// Ends the page between characters, and says where the next page starts.
  void show_page(std::string_view bytes, std::uint64_t offset, std::uint64_t total) {
    const bool more = offset + bytes.size() < total;
    if (more) bytes.remove_suffix(base::unfinished_suffix(bytes));
    std::string text;
    const bool lossy = base::append_valid_utf8(text, bytes);
    say(text);
    if (lossy) say("[Bytes that are not UTF-8 were replaced, so do not write this text back.]");
    if (more)
      say(fmt::format("[Bytes {0} to {1} of {2}. For more, pass offset {1}.]", offset, offset + bytes.size(),
                      total));
  }

  /// The project's venv, in the folder where commands start. Null if it has none.
  Json find_python() {
    for (const std::string folder : {".venv", "venv"}) {
      try {
        session_.read_file({{"path", folder + "/pyvenv.cfg"}}, 0, 1, cancellation_);
        return folder + "/bin/python";
      } catch (const Error& error) {
        if (error.os_error() == 0) throw;
      }
    }
    return nullptr;
  }

  /// A context is named for its interpreter, so a venv that is made later gets a new one, as the body says.
  void run_cell(const Json& arguments) {
    const Json python = find_python();
    exec({{"code", arguments.at("code")},
          {"interpreter", python},
          {"context", python.is_null() ? Json("cells") : python},
          {"reset_context", arguments.value("restart", false)},
          {"timeout_seconds", arguments.value("timeout_seconds", Json())}});
  }

  void show_output(const Json& output) {
    const Json& artifact = output.at("artifact");
    if (artifact.is_object()) offer(artifact);
    if (output.at("type") != "image") return;
    if (artifact.is_object()) image_bytes_ += artifact.at("bytes").get<std::size_t>();
    if (artifact.is_object() && image_bytes_ > kMaxImageBytes)
      return say(
          "[A picture is not shown, as a call's may take 4 MiB: use a smaller figure or a lower dpi.]");
    const std::string bytes = artifact.is_object()
                                  ? session_.read_artifact(artifact.at("id"), 0, kMaxImageBytes)
                                  : base::from_base64(output.value("base64", "")).value_or("");
    // A host may refuse the whole conversation over a picture that is not what it claims to be.
    if (const char* type = image_type(bytes))
      content_.push_back({{"type", "image"}, {"mimeType", type}, {"data", base::to_base64(bytes)}});
  }

  void exec(const Json& arguments) {
    const Json result = call("exec", arguments);
    show_result(result, result.at("body"));
    for (const Json& output : result.value("outputs", Json::array())) show_output(output);
    if (const Json& artifact = result.at("artifact"); artifact.is_object()) {
      say(fmt::format("[To page through all of it, call read_artifact with artifact {}.]",
                      artifact.at("id").dump()));
      offer(artifact);
    }
  }

  void start_command(const Json& arguments) {
    Json params{{"detach", true}, {"stdin_open", true}, {"merge_streams", true}, {"timeout_seconds", 3600}};
    params.update(arguments);
    const std::string id = call("exec", params).at("id");
    session_.remember_command(id);
    say(fmt::format("Started as execution {}.", id));
  }

  void read_command(const Json& arguments) {
    Json params{{"plain_text", true}, {"max_bytes", kPageBytes}, {"offset", 0}};
    params.update(arguments);
    const Json chunk = session_.on_command("exec.read", params, cancellation_);
    if (chunk.at("offset") != params["offset"])
      say(fmt::format("[What came before byte {} is no longer kept.]", chunk.at("offset").dump()));
    say(chunk.at("text"));
    if (chunk.at("eof") != true)
      return say(fmt::format("[For more, pass offset {}.]", chunk.at("next_offset").dump()));
    const Json result =
        session_.on_command("exec.wait", {{"execution", arguments.at("execution")}}, cancellation_)
            .at("result");
    const std::string body = result.at("body");
    show_result(result, body.substr(0, std::min(body.find("\nstdout:\n"), body.find("\nPreview:"))));
  }

  void write_command(const Json& arguments) {
    const std::optional<bool> written = session_.write_to_command(arguments);
    if (!written) return say("It is not reading now. The text is queued for it, so do not send it again.");
    failed_ = !*written;
    say(failed_ ? "It has ended, or has closed its stdin." : "Written.");
  }

  void kill_command(const Json& arguments) {
    const bool running = session_.on_command("cancel", arguments, cancellation_).at("cancelled");
    if (running) session_.on_command("exec.wait", arguments, cancellation_);
    say(running ? "Ended." : "It had ended already.");
  }

  void reset_sandbox(const Json& /*arguments*/) {
    call("sandbox.stop", Json::object());
    say("Every process has been ended. The files are as they were.");
  }

  void read_file(const Json& arguments) {
    const auto offset = arguments.value("offset", std::uint64_t{0});
    FilePart part = session_.read_file(file_named_in(arguments), offset, kPageBytes, cancellation_);
    const char* type = offset == 0 ? image_type(part.bytes) : nullptr;
    // The size of a file in /proc is given as 0.
    const std::uint64_t least = offset + part.bytes.size() + (part.eof ? 0 : 1);
    if (type == nullptr) return show_page(part.bytes, offset, std::max(part.file_bytes, least));
    if (!part.eof) part = session_.read_file(file_named_in(arguments), 0, kMaxImageBytes + 1, cancellation_);
    if (part.bytes.size() > kMaxImageBytes)
      throw Error(ErrorCode::kTooLarge, "an image may take 4 MiB: scale it down");
    content_.push_back({{"type", "image"}, {"mimeType", type}, {"data", base::to_base64(part.bytes)}});
  }

  void write_file(const Json& arguments) {
    const std::string_view content = arguments.at("content").get_ref<const std::string&>();
    Json written = session_.write_file(file_named_in(arguments), content, cancellation_);
    say(fmt::format("Wrote {} bytes.", content.size()));
    for (const Json& notice : written["notices"]) say("Notice: " + notice.get<std::string>());
    if (const auto changes = detail::read_changes_of(written)) say(describe_write(*changes));
    session_.tell_if_held(written);
  }

  void list_changes(const Json& arguments) { say(OwnChanges(session_, cancellation_).list(arguments)); }
  void diff_changes(const Json& arguments) { say(OwnChanges(session_, cancellation_).diff(arguments)); }
  void undo_changes(const Json& arguments) { say(OwnChanges(session_, cancellation_).undo(arguments)); }
  void discard_changes(const Json& /*arguments*/) { say(OwnChanges(session_, cancellation_).discard()); }

  void publish(const Json& arguments) {
    const Json artifact = call("artifact.publish", arguments);
    say(fmt::format("Published {} bytes as {}.", artifact.at("bytes").dump(),
                    resource_for(artifact).at("uri").get<std::string>()));
    offer(artifact);
  }

  void read_artifact(const Json& arguments) {
    std::string id = arguments.at("artifact");
    id.erase(0, id.rfind('/') + 1);  // Its address will do too.
    const auto offset = arguments.value("offset", std::uint64_t{0});
    show_page(session_.read_artifact(id, offset, kPageBytes), offset, session_.artifact(id).at("bytes"));
  }

  Session& session_;
  Cancellation& cancellation_;
  bool takes_links_;
  Json content_ = Json::array();
  std::size_t image_bytes_ = 0;
  bool failed_ = false;
};

}  // namespace

Json list_tools(Session& session) {
  const std::optional<WorkspaceMode> mode = session.workspace_mode();
  Json tools = Json::array();
  for (const auto& [name, described] : catalogue().items()) {
    const Json modes = described.value("modes", Json());
    if (mode && modes.is_array() && std::find(modes.begin(), modes.end(), name_of(*mode)) == modes.end())
      continue;
    Json& tool = tools.emplace_back(described);
    tool.erase("modes");
    if (name == "write_file" && mode > WorkspaceMode::kDirect)
      tool["description"].get_ref<std::string&>() +=
          " In the project's folder it makes a change set, as a command does.";
    tool["name"] = name;
    tool["inputSchema"].update({{"type", "object"}, {"additionalProperties", false}});
  }
  return {{"tools", std::move(tools)}};
}

Json call_tool(Session& session, const Request& request, Cancellation& cancellation) {
  const Json name = request.params.value("name", Json());
  if (!name.is_string() || !catalogue().contains(name))
    throw Fault(kInvalidParams, "unknown tool " + name.dump());
  return ToolCall(session, request, cancellation).run(name, request.params.value("arguments", Json()));
}

/// A stateless list may not change with what other requests have made. There, the link in a tool's result is
/// the way to an artifact.
Json list_resources(Session& session, const Request& request) {
  Json resources = Json::array();
  if (request.version != kStateless) {
    for (const Json& artifact : session.artifacts()) resources.push_back(resource_for(artifact));
  }
  return {{"resources", std::move(resources)}};
}

Json list_resource_templates() {
  const Json artifacts{{"uriTemplate", std::string(kScheme) + "{id}"},
                       {"name", "artifact"},
                       {"description", "A file that was published, or output that was too long to return"}};
  return {{"resourceTemplates", Json::array({artifacts})}};
}

Json read_resource(Session& session, const Json& uri) try {
  if (!uri.is_string() || !uri.get<std::string>().starts_with(kScheme))
    throw Fault(kInvalidParams, "uri must be pinfold://artifact/ID");
  const std::string id = uri.get<std::string>().substr(kScheme.size());
  const Json artifact = session.artifact(id);
  if (artifact.at("bytes") > kMaxResourceBytes)
    throw Fault(kInvalidParams,
                "it is over 16 MiB: use the read_artifact tool, or run: pinfold artifact read " + id);
  const std::string bytes = session.read_artifact(id, 0, kMaxResourceBytes);
  std::string text;
  const bool is_text = bytes.find('\0') == std::string::npos && !base::append_valid_utf8(text, bytes);
  const Json content{{"uri", uri},
                     {"mimeType", artifact.at("media_type")},
                     {is_text ? "text" : "blob", is_text ? text : base::to_base64(bytes)}};
  return {{"contents", Json::array({content})}};
} catch (const Error& error) {
  throw Fault(error.code() == ErrorCode::kNotFound ? kInvalidParams : kInternalError, error.what());
}

}  // namespace pinfold::mcp
