#include "base/http_client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "base/error.hpp"

namespace pinfold::base {
namespace {

constexpr std::array kTransientErrors{
    CURLE_COULDNT_CONNECT, CURLE_COULDNT_RESOLVE_HOST, CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING,
    CURLE_SEND_ERROR,      CURLE_RECV_ERROR,           CURLE_PARTIAL_FILE,       CURLE_HTTP2_STREAM};

struct Exchange {
  const HttpRequest& request;
  HttpResponse response;
};

std::size_t on_body(const char* bytes, std::size_t /*one*/, std::size_t count, void* target) noexcept {
  auto& [request, response] = *static_cast<Exchange*>(target);
  if (response.body.size() + count > request.max_response_bytes) return 0;
  response.body.append(bytes, count);
  return count;
}

int on_progress(void* target, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                curl_off_t /*unused*/) noexcept {
  const std::atomic<bool>* const cancelled = static_cast<Exchange*>(target)->request.cancelled;
  return cancelled != nullptr && *cancelled ? 1 : 0;
}

std::map<std::string, std::string> response_headers(CURL* curl) {
  std::map<std::string, std::string> headers;
  for (curl_header* header = nullptr;
       (header = ::curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    std::string name = header->name;
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    headers.emplace(std::move(name), header->value);
  }
  return headers;
}

}  // namespace

void load_http_client() {
  static const CURLcode kLoaded = ::curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kLoaded != CURLE_OK) throw Failure(Cause::kHost, "libcurl did not start");
}

HttpResponse send_http(const HttpRequest& request) {
  load_http_client();
  // An empty Expect keeps libcurl from waiting for "100 Continue" before a large body.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(::curl_slist_append(nullptr, "Expect:"),
                                                                   ::curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(::curl_easy_init(), ::curl_easy_cleanup);
  if (!headers || !curl) throw std::bad_alloc();
  for (const std::string& line : request.headers) {
    if (::curl_slist_append(headers.get(), line.c_str()) == nullptr) throw std::bad_alloc();
  }
  const auto set = [&](CURLoption option, auto value) {
    if (::curl_easy_setopt(curl.get(), option, value) != CURLE_OK)
      throw Failure(Cause::kHost, "libcurl refused an option");
  };
  Exchange exchange{request, {}};
  if (!request.unix_socket.empty()) set(CURLOPT_UNIX_SOCKET_PATH, request.unix_socket.c_str());
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout_ms));
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, &exchange);
  set(CURLOPT_XFERINFOFUNCTION, on_progress);
  set(CURLOPT_XFERINFODATA, &exchange);
  set(CURLOPT_NOPROGRESS, 0L);
  if (request.body) {
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body->size()));
    // With a null pointer libcurl would read the body from stdin.
    set(CURLOPT_POSTFIELDS, request.body->empty() ? "" : request.body->data());
  }

  HttpResponse& response = exchange.response;
  if (const CURLcode code = ::curl_easy_perform(curl.get()); code != CURLE_OK) {
    response.error = ::curl_easy_strerror(code);
    response.error_is_transient = std::ranges::count(kTransientErrors, code) > 0;
  }
  curl_off_t retry_after = 0;
  ::curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &retry_after);
  ::curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
  response.retry_after_seconds = retry_after;
  response.headers = response_headers(curl.get());
  return std::move(response);
}

std::string url_encoded(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(
      ::curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), ::curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

}  // namespace pinfold::base
