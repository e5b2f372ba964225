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
  /// Empty for "approved"; otherwise why not.
  using Answer = std::function<void(std::optional<std::string>)>;

  Requester() = default;
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;
  virtual ~Requester() = default;

  [[nodiscard]] virtual const policy::Caller& caller() const = 0;
  virtual Queue::Load& load() = 0;
  [[nodiscard]] virtual std::size_t request_bytes() const = 0;
  /// The proof of who the caller is, for the launcher.
  [[nodiscard]] virtual int connection() const = 0;
  /// `answer` is not called once this requester is destroyed.
  virtual void ask_approval(Json question, Answer answer) = 0;
  /// A notification about this call.
  virtual void notify(std::string_view method, Json params) = 0;

  /// Live output, if the call asked for it. Empty `bytes` end the stream.
  virtual void output(Stream stream, std::string_view bytes) = 0;
  [[nodiscard]] virtual bool wants_live_output() const = 0;
  /// Whether output and results should wait until the client has caught up.
  [[nodiscard]] virtual bool behind() const = 0;
};

}  // namespace pinfold::supervisor
