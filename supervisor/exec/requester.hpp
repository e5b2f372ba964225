#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "policy/plan.hpp"
#include "supervisor/exec/queue.hpp"
#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

/// The client, as one call sees it.
class Requester {
 public:
  /// Gets the client's whole reply, or null if none can come.
  using Handler = std::function<void(const Json&)>;

  Requester() = default;
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;
  virtual ~Requester() = default;

  [[nodiscard]] virtual const policy::Caller& caller() const = 0;
  virtual Queue::Load& load() = 0;
  [[nodiscard]] virtual std::size_t request_bytes() const = 0;
  /// The proof of who the caller is, for the launcher.
  [[nodiscard]] virtual int connection() const = 0;
  /// For `Asking`. Returns a number to withdraw it by, or 0 if no reply can come.
  virtual std::uint64_t ask(std::string_view method, Json params, Handler handler) = 0;
  virtual void withdraw(std::uint64_t question) = 0;
  /// Records the refusal of some part of this call, which the client does not get as an error.
  virtual void note_refusal(const std::string& record_id, const Error& error, const Json& asked) = 0;
  /// A notification about this call.
  virtual void notify(std::string_view method, Json params) = 0;

  /// Its command is running.
  virtual void on_started() {}
  /// Live output, if the call asked for it. Empty `bytes` end the stream.
  virtual void output(Stream stream, std::string_view bytes) = 0;
  [[nodiscard]] virtual bool wants_live_output() const = 0;
  /// Whether output and results should wait until the client has caught up.
  [[nodiscard]] virtual bool behind() const = 0;
};

/// A call to the client. `handler` runs at most once, never from within the constructor, and may destroy
/// this. A reply that comes after that is dropped.
class Asking {
 public:
  Asking(Requester& requester, std::string_view method, Json params, const Requester::Handler& handler)
      : requester_(requester), number_(requester.ask(method, std::move(params), handler)) {
    if (number_ == 0) hopeless_.at(loop::Clock::now(), [handler] { handler(nullptr); });
  }
  Asking(const Asking&) = delete;
  Asking& operator=(const Asking&) = delete;
  ~Asking() { requester_.withdraw(number_); }

 private:
  Requester& requester_;
  std::uint64_t number_;
  loop::Timer hopeless_;
};

/// Why a reply has no result, if it has none.
inline std::optional<std::string> failure_in(const Json& reply) {
  if (reply.is_null()) return "the client has closed its side of the connection, so it cannot answer";
  const auto error = reply.find("error");
  if (error == reply.end() || (error->is_null() && reply.contains("result"))) return std::nullopt;
  const Json& message = error->contains("message") ? error->at("message") : *error;
  return message.is_string() ? message.get<std::string>() : message.dump();
}

}  // namespace pinfold::supervisor
