#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "policy/plan.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

/// A call to the client. An answer that comes after the asker has dropped this is ignored.
struct Question {
  /// The client's whole reply once it has come, or null if none can come.
  std::optional<Json> reply;
  loop::Signal changed;
};

/// The client, as one command sees it.
class Requester {
 public:
  Requester() = default;
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;
  virtual ~Requester() = default;

  [[nodiscard]] virtual const policy::Caller& caller() const = 0;
  /// The proof of who the caller is, for the launcher. It is -1 once the client has gone.
  [[nodiscard]] virtual int connection() const = 0;

  virtual std::shared_ptr<Question> ask(std::string_view method, Json params) = 0;
  virtual void notify(std::string_view method, Json params) = 0;

  /// Its command is running.
  virtual void on_started() {}
  /// Takes the output as it comes. Empty `bytes` end the stream.
  virtual void output(Stream stream, std::string_view bytes) = 0;
  [[nodiscard]] virtual bool wants_live_output() const = 0;

  /// Whether output and results should wait until the client has caught up.
  [[nodiscard]] virtual bool behind() const = 0;
  [[nodiscard]] virtual const loop::Signal& caught_up() const = 0;
  /// Counts a reply that is being made towards `behind`, for as long as the token is held.
  virtual std::shared_ptr<const void> expect_reply(std::size_t /*bytes*/) { return nullptr; }
};

}  // namespace pinfold::supervisor
