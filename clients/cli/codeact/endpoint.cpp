#include "clients/cli/codeact/endpoint.hpp"

#include <curl/curl.h>

#include <chrono>
#include <cmath>
#include <memory>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "clients/cli/codeact/reply.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxReplyBytes = 8 << 20;
/// A server that asks for more is not waited for.
constexpr double kLongestWaitSeconds = 600;

struct Attempt {
  CURLcode code = CURLE_OK;
  long status = 0;
  curl_off_t retry_after = 0;
  std::string body;

  [[nodiscard]] bool may_pass() const {
    if (code == CURLE_OK) return status == 408 || status == 429 || (status >= 500 && status != 501);
    return std::ranges::count(std::array{CURLE_COULDNT_CONNECT, CURLE_COULDNT_RESOLVE_HOST,
                                         CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING, CURLE_SEND_ERROR,
                                         CURLE_RECV_ERROR, CURLE_PARTIAL_FILE, CURLE_HTTP2_STREAM},
                              code) > 0;
  }
};

std::size_t collect(const char* bytes, std::size_t /*one*/, std::size_t count, void* target) noexcept {
  auto& body = *static_cast<std::string*>(target);
  return body.append(bytes, count).size() > kMaxReplyBytes ? 0 : count;
}

int is_abandoned(void* flag, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                 curl_off_t /*unused*/) noexcept {
  return *static_cast<const std::atomic<bool>*>(flag) ? 1 : 0;
}

/// Redirects are not followed, so the key goes nowhere else.
Attempt post(const Endpoint& endpoint, const std::string& body, const std::atomic<bool>& abandoned) {
  curl_slist* list =
      ::curl_slist_append(::curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:");
  if (!endpoint.key.empty())
    list = ::curl_slist_append(list, ("Authorization: Bearer " + endpoint.key).c_str());
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(list, ::curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(::curl_easy_init(), ::curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    if (::curl_easy_setopt(curl.get(), option, value) != CURLE_OK)
      throw std::runtime_error("libcurl refused an option");
  };
  std::string url = endpoint.base_url.substr(0, endpoint.base_url.find_last_not_of('/') + 1);
  if (url.find("/chat/completions") == std::string::npos) url += "/chat/completions";
  Attempt attempt;
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::clamp(endpoint.timeout_seconds * 1000, 1.0, 1e9)));
  set(CURLOPT_WRITEFUNCTION, collect);
  set(CURLOPT_WRITEDATA, &attempt.body);
  set(CURLOPT_XFERINFOFUNCTION, is_abandoned);
  set(CURLOPT_XFERINFODATA, &abandoned);
  set(CURLOPT_NOPROGRESS, 0L);
  attempt.code = ::curl_easy_perform(curl.get());
  ::curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &attempt.status);
  ::curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &attempt.retry_after);
  return attempt;
}

std::string cause_of(const Attempt& attempt, const std::string& key) {
  if (attempt.code == CURLE_OK) return refusal_in_reply(attempt.status, attempt.body, key);
  return fmt::format("the model's endpoint failed: {}", ::curl_easy_strerror(attempt.code));
}

}  // namespace

std::string complete(const Endpoint& endpoint, const std::vector<Message>& messages,
                     const std::atomic<bool>& abandoned) {
  json request{{"model", endpoint.model}};
  for (const auto& [role, content] : messages)
    request["messages"].push_back({{"role", role}, {"content", content}});
  const std::string body = request.dump();
  for (std::uint64_t tries = 0;; ++tries) {
    const Attempt attempt = post(endpoint, body, abandoned);
    if (attempt.code == CURLE_OK && attempt.status / 100 == 2)
      return text_in_reply(attempt.status, attempt.body, endpoint.key);
    const std::string cause = cause_of(attempt, endpoint.key);
    const double wait = attempt.retry_after > 0 ? static_cast<double>(attempt.retry_after)
                                                : std::min(0.5 * std::exp2(static_cast<double>(tries)), 30.0);
    if (!attempt.may_pass() || tries == endpoint.retries || abandoned) throw std::runtime_error(cause);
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
