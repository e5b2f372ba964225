#include "clients/mcp/protocol.hpp"

#include <algorithm>

#include "pinfold/names.hpp"
#include "pinfold/version.hpp"

namespace pinfold::mcp {
namespace {

constexpr auto kWithHandshake = detail::list("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05");
/// The revisions before this one do not mention batches, and those after it forbid them.
constexpr std::string_view kWithBatches = "2025-03-26";
constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";
constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";
constexpr int kUnsupportedVersion = -32022;
constexpr int kMaxDepth = 64;
constexpr std::size_t kMaxBatch = 1024;

Request faulty(Json id, int code, const std::string& message) {
  return {.id = std::move(id), .params = {{"code", code}, {"message", message}}};
}

Json all_versions() {
  Json versions(kWithHandshake);
  versions.insert(versions.begin(), kStateless);
  return versions;
}

Json identity() { return {{"name", "pinfold"}, {"version", kVersion}}; }

/// Returns null if the request's `_meta` has no such member.
Json meta_of(const Request& request, const char* key) {
  const auto meta = request.params.find("_meta");
  return meta != request.params.end() && meta->is_object() ? meta->value(key, Json()) : Json();
}

/// Checks what a request with no handshake must say for itself.
Request as_stateless(Request request) {
  request.version = kStateless;
  if (request.id.is_null()) return request;
  const Json asked = meta_of(request, kVersionKey);
  if (!asked.is_string())
    return faulty(request.id, kInvalidParams, std::string("params._meta needs the string ") + kVersionKey);
  if (asked != kStateless) {
    Request refusal = faulty(request.id, kUnsupportedVersion, "unsupported protocol version");
    refusal.params["data"] = {{"supported", all_versions()}, {"requested", asked}};
    return refusal;
  }
  if (!meta_of(request, kCapabilitiesKey).is_object())
    return faulty(request.id, kInvalidParams,
                  std::string("params._meta needs the object ") + kCapabilitiesKey);
  return request;
}

Json result_of(const Request& request, const std::function<Json(const Request&)>& serve) {
  if (request.method == "ping") return Json::object();
  Json result = serve(request);
  if (!request.is_greeting()) return result;
  result["capabilities"] = {{"tools", Json::object()}, {"resources", Json::object()}};
  result.update(request.method == "initialize"
                    ? Json{{"protocolVersion", request.version}, {"serverInfo", identity()}}
                    : Json{{"supportedVersions", all_versions()}});
  return result;
}

}  // namespace

std::string to_line(const Json& message) {
  return message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<Json> progress_of(const Request& request, std::int64_t seconds) {
  const Json token = meta_of(request, "progressToken");
  if (!token.is_string() && !token.is_number()) return std::nullopt;
  const Json params{
      {"progressToken", token}, {"progress", seconds}, {"message", std::to_string(seconds) + " s so far"}};
  return Json{{"jsonrpc", "2.0"}, {"method", "notifications/progress"}, {"params", params}};
}

HostLine Protocol::read(std::string_view line) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return {};
  bool too_deep = false;
  Json message = Json::parse(
      line,
      [&too_deep](int depth, Json::parse_event_t, Json&) {
        return !(too_deep = too_deep || depth > kMaxDepth);
      },
      false);
  if (too_deep || message.is_discarded())
    return {.requests = {faulty(nullptr, kParseError, "the line is not JSON, or is nested too deep")}};
  if (message.is_array()) return read_batch(std::move(message));
  HostLine single;
  if (auto request = read_message(std::move(message), false)) single.requests.push_back(std::move(*request));
  return single;
}

HostLine Protocol::read_batch(Json messages) {
  if (version_ != kWithBatches) {
    return {.requests = {faulty(nullptr, kInvalidRequest,
                                "send one object a line: only the revision 2025-03-26 has batches")}};
  }
  if (messages.empty() || messages.size() > kMaxBatch)
    return {.requests = {faulty(nullptr, kInvalidRequest, "a batch must hold from 1 to 1024 messages")}};
  HostLine batch{.batch = true};
  for (Json& message : messages) {
    if (auto request = read_message(std::move(message), true)) batch.requests.push_back(std::move(*request));
  }
  return batch;
}

std::optional<Request> Protocol::read_message(Json message, bool in_batch) {
  if (!message.is_object()) return faulty(nullptr, kInvalidRequest, "a message must be an object");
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
  if (request.method == "initialize") {
    if (in_batch) return faulty(request.id, kInvalidRequest, "initialize may not be part of a batch");
    const Json asked = request.params.value("protocolVersion", Json());
    const auto* const known =
        std::ranges::find_if(kWithHandshake, [&](std::string_view version) { return asked == version; });
    request.version = version_ = known != kWithHandshake.end() ? *known : kWithHandshake[0];
    return request;
  }
  const bool stateless = request.method == "server/discover" || !meta_of(request, kVersionKey).is_null() ||
                         !meta_of(request, kCapabilitiesKey).is_null();
  if (stateless) return as_stateless(std::move(request));
  return request;
}

Json Protocol::answer(const Request& request, const std::function<Json(const Request&)>& serve) {
  Json reply{{"jsonrpc", "2.0"}};
  // Unlike JSON-RPC, MCP has no null id: one that could not be read is left out.
  if (!request.id.is_null()) reply["id"] = request.id;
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
  return reply;
}

}  // namespace pinfold::mcp
