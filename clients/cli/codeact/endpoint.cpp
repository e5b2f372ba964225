#include "clients/cli/codeact/endpoint.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/http_client.hpp"
#include "clients/cli/codeact/reply.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxReplyBytes = 8 << 20;
/// A server that asks for more is not waited for.
constexpr double kLongestWaitSeconds = 600;

std::string header_of(const base::HttpResponse& response, const std::string& name) {
  const auto found = response.headers.find(name);
  return found == response.headers.end() ? "" : found->second;
}

bool is_worth_retrying(const base::HttpResponse& response) {
  if (!response.error.empty()) return response.error_is_transient;
  if (const std::string advice = header_of(response, "x-should-retry"); advice == "true" || advice == "false")
    return advice == "true";
  return response.status == 408 || response.status == 409 || response.status == 429 ||
         (response.status >= 500 && response.status != 501);
}

double seconds_to_wait(const base::HttpResponse& response, std::uint64_t tries) {
  const double milliseconds = std::strtod(header_of(response, "retry-after-ms").c_str(), nullptr);
  if (milliseconds > 0) return milliseconds / 1000;
  if (response.retry_after_seconds > 0) return static_cast<double>(response.retry_after_seconds);
  return std::min(0.5 * std::exp2(static_cast<double>(tries)), 30.0);
}

/// Some servers take the version of their API from the base's query, so that stays at the end.
std::string completions_url(const std::string& base_url) {
  const std::size_t query = std::min(base_url.find_first_of("?#"), base_url.size());
  std::string url = base_url.substr(0, query);
  url.resize(url.find_last_not_of('/') + 1);
  if (url.find("/chat/completions") == std::string::npos) url += "/chat/completions";
  return url + base_url.substr(query);
}

base::HttpResponse post(const Endpoint& endpoint, const std::string& body,
                        const std::atomic<bool>& abandoned) {
  base::HttpRequest request{
      .method = "POST",
      .url = completions_url(endpoint.base_url),
      .headers = {"Content-Type: application/json"},
      .body = body,
      .timeout_ms = static_cast<std::uint64_t>(std::clamp(endpoint.timeout_seconds * 1000, 1.0, 1e9)),
      .max_response_bytes = kMaxReplyBytes,
      .cancelled = &abandoned};
  if (!endpoint.key.empty()) request.headers.push_back("Authorization: Bearer " + endpoint.key);
  return base::send_http(request);
}

std::string cause_of(const base::HttpResponse& response, const std::string& key) {
  if (response.error.empty()) return refusal_in_reply(response.status, response.body, key);
  return "the model's endpoint failed: " + response.error;
}

}  // namespace

std::string complete(const Endpoint& endpoint, const std::vector<Message>& messages,
                     const std::atomic<bool>& abandoned) {
  json request{{"model", endpoint.model}};
  for (const auto& [role, content] : messages)
    request["messages"].push_back({{"role", role}, {"content", content}});
  const std::string body = request.dump();
  for (std::uint64_t tries = 0;; ++tries) {
    const base::HttpResponse attempt = post(endpoint, body, abandoned);
    if (attempt.succeeded()) return text_in_reply(attempt.status, attempt.body, endpoint.key);
    const std::string cause = cause_of(attempt, endpoint.key);
    const double wait = seconds_to_wait(attempt, tries);
    if (!is_worth_retrying(attempt) || tries == endpoint.retries || abandoned)
      throw std::runtime_error(cause);
    if (wait > kLongestWaitSeconds)
      throw std::runtime_error(fmt::format("{}; it asks for a wait of {} s", cause, wait));
    say(fmt::format("{}; trying again in {} s", cause, wait));
    const auto until = std::chrono::steady_clock::now() + std::chrono::duration<double>(wait);
    while (std::chrono::steady_clock::now() < until) {
      if (abandoned) throw std::runtime_error(cause);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
}

}  // namespace pinfold::cli
