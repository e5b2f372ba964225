// Where fresh sandboxes come from. For kinds of request that recur, the pool keeps stock: spare sandboxes
// that are built ahead, some with an interpreter started. A spare gets its workspace, other paths and limits
// when it is claimed. Each is used once, by the caller that it was built for.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/sandbox/lease.hpp"

namespace pinfold::supervisor {

/// A process that can be started in a sandbox before its request comes.
struct Warmup {
  /// It is equal for requests that would start the same process.
  std::string key;
  /// Starts it, as the `residents` of a spare, which has no workspace yet.
  std::function<void(Sandbox&)> start;
};

class Pool {
 public:
  /// What a call needs.
  struct Order {
    std::shared_ptr<const policy::Plan> plan;
    const policy::Caller& caller;
    /// Gives the caller's connection, or -1 once that is closed.
    std::function<int()> connection;
    std::optional<Warmup> warmup{};
  };

  Pool(Helpers& helpers, Log& log, const Bounds& bounds);

  /// A sandbox that is built, or has failed to be, unless `cancel` is requested first.
  loop::Task<std::unique_ptr<Lease>> lease(const Order& order, loop::Cancellation& cancel);

  /// Drops the stock. From now on, only what is planned under `policy` is stocked.
  void reset(policy::Shared policy);
  [[nodiscard]] std::size_t count() const;
  /// As `Totals::await_room`.
  loop::Task<void> await_room(std::uint32_t owner, loop::Cancellation& cancel) {
    return helpers_.totals.await_room(owner, cancel);
  }

 private:
  struct Spare {
    std::shared_ptr<Sandbox> sandbox;
    loop::Subscription until_built{};
  };
  /// The stock of one kind.
  struct Shelf {
    std::shared_ptr<const policy::Plan> pattern;
    std::uint32_t owner = 0;
    bool awaits_workspace = false;
    bool awaits_staging = false;
    /// What one fallocate may take in an interpreter that is started ahead.
    std::optional<std::uint64_t> disk_bytes;
    std::optional<Warmup> warmup;
    std::deque<Spare> spares;
    std::size_t wanted = 0;
    /// The caller's, for as long as spares are still to be built for them.
    base::Fd connection;
    loop::Clock::time_point used;
  };

  /// It is empty for an order that is never served from stock.
  [[nodiscard]] std::string kind_of_order(const Order& order) const;
  /// The oldest of that kind, or null. Either way it counts as demand.
  std::shared_ptr<Sandbox> take(const std::string& kind, const Order& order);
  std::unique_ptr<Lease> lend(std::shared_ptr<Sandbox> sandbox, bool is_stocked, loop::Cancellation& cancel);
  /// Has the used sandboxes destroyed and the shelves refilled: at the next lull, or in that time at the
  /// latest.
  void plan_upkeep(double within_seconds);
  void refill(Shelf& shelf);
  std::shared_ptr<Sandbox> make(std::shared_ptr<const policy::Plan> plan, std::uint32_t owner);
  Spare build_ahead(const Shelf& shelf);
  /// Takes from a kind that was used longer ago, or that has more. Returns false if there is none.
  bool make_room(const Shelf& shelf);
  void expire();

  Helpers& helpers_;
  Log& log_;
  std::size_t most_;
  std::chrono::milliseconds expiry_;
  policy::Shared policy_;
  std::map<std::string, Shelf> shelves_;
  loop::Timer timer_;
  std::size_t lent_ = 0;
  std::vector<std::shared_ptr<Sandbox>> retired_;
  loop::Timer upkeep_;
  std::optional<loop::Clock::time_point> upkeep_due_;
};

}  // namespace pinfold::supervisor
