#include "docker/engine.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/files.hpp"

namespace pinfold::docker {
namespace {

using base::Cause;
using base::Failure;

using Version = std::pair<int, int>;
/// The newest that we have checked our requests against, and the oldest that has every field we send.
constexpr Version kNewest{1, 51};
constexpr Version kOldest{1, 40};
constexpr std::size_t kMaxResponseBytes = 16 << 20;

std::size_t collect(const char* bytes, std::size_t /*one*/, std::size_t count, void* target) noexcept {
  auto& body = *static_cast<std::string*>(target);
  if (body.size() + count > kMaxResponseBytes) return 0;
  body.append(bytes, count);
  return count;
}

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
  static const CURLcode kStarted = ::curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) throw Failure(Cause::kHost, "libcurl did not start");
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
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      ::curl_slist_append(::curl_slist_append(nullptr, ("Content-Type: " + content_type).c_str()), "Expect:"),
      ::curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(::curl_easy_init(), ::curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    if (::curl_easy_setopt(curl.get(), option, value) != CURLE_OK)
      throw Failure(Cause::kHost, "libcurl refused an option");
  };
  Response response;
  set(CURLOPT_UNIX_SOCKET_PATH, socket_.c_str());
  set(CURLOPT_URL, ("http://localhost" + prefix_ + path).c_str());
  set(CURLOPT_CUSTOMREQUEST, method);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(timeout_ms_));
  set(CURLOPT_WRITEFUNCTION, collect);
  set(CURLOPT_WRITEDATA, &response.body);
  if (method[0] == 'P') {
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    set(CURLOPT_POSTFIELDS, body.data());
  }
  if (const CURLcode code = ::curl_easy_perform(curl.get()); code != CURLE_OK) {
    throw Failure(Cause::kHost,
                  "the Docker engine at " + socket_ + " does not answer (" + ::curl_easy_strerror(code) +
                      "). Start it and make sure that this user may use it, or name its socket with "
                      "--docker-socket; or use the namespace back end");
  }
  ::curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
  curl_header* header = nullptr;
  if (::curl_easy_header(curl.get(), "Api-Version", 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
    response.api_version = header->value;
  return response;
}

std::string url_encoded(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(
      ::curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), ::curl_free);
  if (!encoded) throw Failure(ENOMEM, "encode a URL");
  return encoded.get();
}

Json member(const Json& json, const std::string& pointer) {
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json.at(path) : Json();
}

}  // namespace pinfold::docker
