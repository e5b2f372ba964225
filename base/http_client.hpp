// One HTTP request at a time, through libcurl.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::base {

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  /// If this is not empty, the request goes to that Unix socket and not to the URL's host.
  std::string unix_socket;
  /// Each is a whole line, such as "Content-Type: application/json".
  std::vector<std::string> headers;
  std::optional<std::string_view> body;
  std::uint64_t timeout_ms = 0;
  std::size_t max_response_bytes = 0;
  /// If this is given, the request is abandoned soon after it becomes true.
  const std::atomic<bool>* cancelled = nullptr;
};

struct HttpResponse {
  /// Why no whole response came. It is empty if one did, whatever its status.
  std::string error;
  /// The error is of a kind that may pass, such as a refused connection or a timeout.
  bool error_is_transient = false;
  long status = 0;
  /// The names are in lower case.
  std::map<std::string, std::string> headers;
  /// What Retry-After asks for, or 0.
  std::int64_t retry_after_seconds = 0;
  std::string body;

  [[nodiscard]] bool succeeded() const { return error.empty() && status / 100 == 2; }
};

/// Lets libcurl read its settings. A process that gives up its access to files calls this first.
void load_http_client();

/// Redirects are not followed, so a key in a header goes nowhere else.
HttpResponse send_http(const HttpRequest& request);

std::string url_encoded(const std::string& text);

}  // namespace pinfold::base
