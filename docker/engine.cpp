#include "docker/engine.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <charconv>

#include "base/channel.hpp"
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

std::string find_socket(const Settings& settings) {
  const std::vector<std::string>& sockets = settings.sockets;
  if (sockets.empty()) throw Failure(Cause::kHost, settings.why_no_socket);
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

Engine::Engine(const Settings& settings) : socket_(find_socket(settings)), timeout_ms_(settings.timeout_ms) {
  Response ping = call("GET", "/_ping");
  ping.check("answer a ping");
  is_podman_ = ping.headers.contains("libpod-api-version");
  const std::string offered = ping.headers["api-version"];
  const Version version = std::min(parse_version(offered), kNewest);
  if (version < kOldest)
    throw Failure(Cause::kHost,
                  "the Docker engine's API version is '" + offered + "': upgrade it to 1.40 or later");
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
  return {response.status, std::move(response.body), std::move(response.headers)};
}

/// This does not use libcurl, whose calls block until the response has ended. With HTTP/1.0 that response
/// comes as it is, not in chunks.
base::Fd Engine::begin_post(const std::string& path) const {
  base::Fd socket(base::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const timeval timeout{.tv_sec = static_cast<time_t>(timeout_ms_ / 1000) + 1};
  base::check(::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout), "setsockopt");
  const sockaddr_un address = base::socket_address(socket_);
  base::check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              "connect to the Docker engine at", socket_);
  base::write_all(socket.get(),
                  "POST " + prefix_ + path + " HTTP/1.0\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n",
                  socket_);
  return socket;
}

Json member(const Json& json, const std::string& pointer) {
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json.at(path) : Json();
}

}  // namespace pinfold::docker
