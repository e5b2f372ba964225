#include "clients/mcp/resources.hpp"

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "clients/mcp/protocol.hpp"

namespace pinfold::mcp {
namespace {

constexpr std::string_view kScheme = "pinfold://artifact/";
constexpr std::size_t kMaxResourceBytes = 16 << 20;

}  // namespace

Json resource_for(const Json& artifact) {
  return {{"uri", std::string(kScheme) + artifact.at("id").get<std::string>()},
          {"name", artifact.at("name")},
          {"mimeType", artifact.at("media_type")},
          {"size", artifact.at("bytes")}};
}

Json list_resources(Workbench& bench) {
  Json resources = Json::array();
  for (const Json& artifact : bench.artifacts()) resources.push_back(resource_for(artifact));
  return {{"resources", std::move(resources)}};
}

Json read_resource(Workbench& bench, const Json& uri) try {
  if (!uri.is_string() || !uri.get<std::string>().starts_with(kScheme))
    throw Fault(kInvalidParams, "uri must be pinfold://artifact/ID");
  const std::string id = uri.get<std::string>().substr(kScheme.size());
  const Json artifact = bench.artifact(id);
  if (artifact.at("bytes") > kMaxResourceBytes)
    throw Fault(kInvalidParams,
                "it is over 16 MiB: use the read_artifact tool, or run: pinfold artifact read " + id);
  const std::string bytes = bench.read_artifact(id, 0, kMaxResourceBytes);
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
