#include "clients/mcp/protocol.hpp"

#include <algorithm>

#include "pinfold/names.hpp"
#include "pinfold/version.hpp"

namespace pinfold::mcp {
namespace {

constexpr auto kWithHandshake = detail::list("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05");
constexpr std::string_view kStateless = "2026-07-28";
constexpr int kUnsupportedVersion = -32022;
constexpr int kMaxDepth = 64;
constexpr const char* kInstructions =
    "These tools act in one Linux sandbox. The project's folder is /workspace, where commands start. "
    "Files and background processes last from one call to the next; shell and Python variables do not.";

Request faulty(Json id, int code, const std::string& message) {
  return {.id = std::move(id), .params = {{"code", code}, {"message", message}}};
}

Json all_versions() {
  Json versions(kWithHandshake);
  versions.insert(versions.begin(), kStateless);
  return versions;
}

Json identity() { return {{"name", "pinfold"}, {"version", kVersion}}; }

Json result_of(const Request& request, const std::function<Json(const Request&)>& serve) {
  if (request.method == "ping") return Json::object();
  if (request.method != "initialize" && request.method != "server/discover") return serve(request);
  Json result{{"capabilities", {{"tools", Json::object()}, {"resources", Json::object()}}},
              {"instructions", kInstructions}};
  result.update(request.method == "initialize"
                    ? Json{{"protocolVersion", request.version}, {"serverInfo", identity()}}
                    : Json{{"supportedVersions", all_versions()}});
  return result;
}

}  // namespace

std::optional<Request> Protocol::read(std::string_view line) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return std::nullopt;
  bool too_deep = false;
  Json message = Json::parse(
      line,
      [&too_deep](int depth, Json::parse_event_t, Json&) {
        return !(too_deep = too_deep || depth > kMaxDepth);
      },
      false);
  if (too_deep || message.is_discarded())
    return faulty(nullptr, kParseError, "the line is not JSON, or is nested too deep");
  if (!message.is_object()) return faulty(nullptr, kInvalidRequest, "send one object a line, and no batch");
  if (!message.contains("method") && (message.contains("result") || message.contains("error")))
    return std::nullopt;
  const bool has_id = message.contains("id");
  Json id = message["id"];
  if (has_id && !id.is_string() && !id.is_number())
    return faulty(nullptr, kInvalidRequest, "id must be a string or a number");
  Json& params = message["params"];
  if (params.is_null()) params = Json::object();
  if (!message["method"].is_string() || message["method"].get<std::string>().empty() || !params.is_object())
    return faulty(id, kInvalidRequest, "method must be a name, and params an object");

  Request request{std::move(id), message["method"], std::move(params), version_};
  const Json meta = request.params.value("_meta", Json());
  if (request.method == "initialize") {
    const Json asked = request.params.value("protocolVersion", Json());
    const auto* const known =
        std::ranges::find_if(kWithHandshake, [&](std::string_view version) { return asked == version; });
    request.version = version_ = known != kWithHandshake.end() ? *known : kWithHandshake[0];
  } else if (const auto asked = meta.find("io.modelcontextprotocol/protocolVersion"); asked != meta.end()) {
    request.version = kStateless;
    if (*asked == kStateless || !has_id) return request;
    request = faulty(request.id, kUnsupportedVersion, "unsupported protocol version");
    request.params["data"] = {{"supported", all_versions()}, {"requested", *asked}};
  } else if (request.method == "server/discover") {
    request.version = kStateless;
  }
  return request;
}

std::string Protocol::answer(const Request& request, const std::function<Json(const Request&)>& serve) {
  Json reply{{"jsonrpc", "2.0"}, {"id", request.id}};
  try {
    if (request.method.empty()) {
      reply["error"] = request.params;
    } else {
      Json result = result_of(request, serve);
      if (request.version == kStateless) {
        result.update(
            {{"resultType", "complete"}, {"_meta", {{"io.modelcontextprotocol/serverInfo", identity()}}}});
        if (request.method != "tools/call") result.update({{"ttlMs", 0}, {"cacheScope", "private"}});
      }
      reply["result"] = std::move(result);
    }
  } catch (const Fault& fault) {
    reply["error"] = {{"code", fault.code}, {"message", fault.what()}};
  } catch (const std::exception& error) {
    reply["error"] = {{"code", kInternalError}, {"message", error.what()}};
  }
  return reply.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace pinfold::mcp
