#include "docker/engine.hpp"

#include <algorithm>
#include <charconv>

#include "base/files.hpp"
#include "base/http_client.hpp"

namespace pinfold::docker {
namespace {

using base::Cause;
using base::Failure;

using Version = std::pair<int, int>;
/// The newest that we have checked our requests against, and the oldest that has every field we send.
constexpr Version kNewest{1, 51};
constexpr Version kOldest{1, 40};
constexpr std::size_t kMaxResponseBytes = 16 << 20;

Version parse_version(const std::string& text) {
  Version version{};
  const char* const end = text.data() + text.size();
  const char* const dot = std::from_chars(text.data(), end, version.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.second);
  return version;
}

std::string find_socket(const std::vector<std::string>& sockets) {
  if (sockets.empty())
    throw Failure(Cause::kHost, "DOCKER_HOST is not a unix:// address: unset it, or pass --docker-socket");
  const auto found =
      std::ranges::find_if(sockets, [](const std::string& path) { return base::exists_at(AT_FDCWD, path); });
  return found != sockets.end() ? *found : sockets.front();
}

}  // namespace

void Response::check(const std::string& step) const {
  if (status / 100 == 2) return;
  const Json message = member(Json::parse(body, nullptr, false), "/message");
  std::string text = (message.is_string() ? message.get<std::string>() : body).substr(0, 1000);
  std::erase(text, '\0');
  throw Failure(Cause::kHost,
                "the Docker engine could not " + step + " (" + std::to_string(status) + "): " + text);
}

Json Response::json(const std::string& step) const {
  check(step);
  return Json::parse(body);
}

Engine::Engine(const Settings& settings)
    : socket_(find_socket(settings.sockets)), timeout_ms_(settings.timeout_ms) {
  const Response ping = call("GET", "/_ping");
  ping.check("answer a ping");
  const Version version = std::min(parse_version(ping.api_version), kNewest);
  if (version < kOldest)
    throw Failure(Cause::kHost, "the Docker engine's API version is '" + ping.api_version +
                                    "': upgrade it to 1.40 or later");
  prefix_ = "/v" + std::to_string(version.first) + "." + std::to_string(version.second);
}

Response Engine::call(const char* method, const std::string& path, const std::string& body,
                      const std::string& content_type) const {
  base::HttpRequest request{.method = method,
                            .url = "http://localhost" + prefix_ + path,
                            .unix_socket = socket_,
                            .headers = {"Content-Type: " + content_type},
                            .timeout_ms = timeout_ms_,
                            .max_response_bytes = kMaxResponseBytes};
  if (request.method == "POST" || request.method == "PUT") request.body = body;
  base::HttpResponse response = base::send_http(request);
  if (!response.error.empty()) {
    throw Failure(Cause::kHost,
                  "the Docker engine at " + socket_ + " does not answer (" + response.error +
                      "). Start it and make sure that this user may use it, or name its socket with "
                      "--docker-socket; or use the namespace back end");
  }
  return {response.status, std::move(response.body), response.headers["api-version"]};
}

Json member(const Json& json, const std::string& pointer) {
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json.at(path) : Json();
}

}  // namespace pinfold::docker
