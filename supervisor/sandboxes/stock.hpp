// Fresh namespace sandboxes that are built ahead, some with an interpreter started. Each is used once, by the
// caller that it was built for, and for a request that would have had just that built.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/exec/spawn.hpp"
#include "supervisor/sandboxes/sandbox.hpp"

namespace pinfold::supervisor {

/// A sandbox for one command.
class Fresh {
 public:
  /// What a request needs of one.
  struct Kind {
    std::string key;
    /// Set if its interpreter can be started ahead.
    std::optional<policy::Texts> preload;
  };

  /// For a request that is waiting.
  Fresh(Helpers& helpers, const policy::Plan& plan, int connection, loop::Callback listener);
  /// For stock.
  Fresh(Helpers& helpers, const std::shared_ptr<const policy::Plan>& plan, int connection,
        std::optional<policy::Texts> preload);

  loop::Callback on_change;
  Sandbox sandbox;
  std::optional<CodeChannel> channel;
  /// Of an interpreter that is running already.
  std::optional<Pipes> pipes;
  /// Its counters, if they were read ahead and nothing has run since.
  std::optional<Reading> baseline;

 private:
  void start_interpreter(const policy::Plan& plan, const policy::Texts& preload);
};

class Stock {
 public:
  Stock(Helpers& helpers, const Bounds& bounds);

  /// Nothing for a plan that is never served from stock.
  [[nodiscard]] std::optional<Fresh::Kind> kind_for(const policy::Plan& plan,
                                                    const policy::Caller& caller) const;
  /// The oldest of that kind, with its claim under way; or null. Either way it counts as demand.
  std::unique_ptr<Fresh> take(const Fresh::Kind& kind, const policy::Plan& plan);
  /// One that was taken was of no use, so the others of its kind are none either.
  void spoil(const Fresh::Kind& kind);
  /// Call it off the request's path. `connection` is that of a caller who took this kind.
  void refill(const Fresh::Kind& kind, int connection);
  /// Destroys one that has been used, and refills. Both wait a moment, as the kernel would otherwise run the
  /// launcher in the place of the client, who has yet to read the result.
  void retire(std::unique_ptr<Fresh> used, Fresh::Kind kind, int connection);
  /// What was planned under another policy is not stocked from now on.
  void reset(policy::Shared policy);
  [[nodiscard]] std::size_t count() const;

 private:
  struct Shelf {
    std::shared_ptr<const policy::Plan> plan;
    std::deque<std::unique_ptr<Fresh>> spares;
    std::size_t wanted = 0;
    loop::Clock::time_point used;
  };

  struct Retired {
    std::unique_ptr<Fresh> used;
    Fresh::Kind kind;
    base::Fd connection;
  };

  /// By taking from kinds that were used longer ago. False if there is none.
  bool make_room(const Shelf& shelf);
  void expire();

  Helpers& helpers_;
  std::size_t most_;
  std::chrono::milliseconds expiry_;
  policy::Shared policy_;
  std::map<std::string, Shelf> shelves_;
  loop::Timer timer_;
  std::vector<Retired> retired_;
  loop::Timer retirement_;
};

}  // namespace pinfold::supervisor
