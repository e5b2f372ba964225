// What is done around each task in a staged or tracked sandbox. Before it, the view is brought up to date
// with the host. After it, what has changed becomes a change set, which a tracked sandbox then applies.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/sandbox/host_writer.hpp"

namespace pinfold::supervisor {

class Lease;
class Sandbox;

/// What came of a task's changes.
struct TakenChanges {
  /// Unset if nothing has changed.
  std::optional<changes::Summary> set;
  /// What this task changed, as lines for a body.
  std::string listing;
  std::vector<std::string> notices;
  /// Why no set could be made, although something may have changed.
  std::optional<Error> failure;
  /// The apply of a tracked set that must be approved first.
  std::optional<WriteOrder> to_approve;
  /// The set may have been applied, although its state here says otherwise.
  bool outcome_unknown = false;

  [[nodiscard]] std::optional<Changes> for_result() const;
  /// Records and tells why the apply of a tracked set has failed. Call it while that is being handled.
  void note_failed_apply(Log& log, const policy::Policy& policy, const WriteOrder& order);
};

class Stage {
 public:
  /// One is made for each build of the sandbox, once that is ready.
  Stage(Sandbox& sandbox, base::Fd channel);

  /// The steps below take turns. The first to ask is the first to go.
  [[nodiscard]] std::unique_ptr<loop::Turnstile::Place> get_in_line() const {
    return std::make_unique<loop::Turnstile::Place>(line_);
  }
  /// Throws BUSY if its caller's staged sets fill their quota. A sandbox's last set is kept even beyond that,
  /// so this is asked before one starts.
  loop::Task<void> check_room();
  /// Call it at the front of the line, once the launcher has dropped the view's caches. `since` is the wall
  /// clock before that.
  loop::Task<void> refresh(Lease& lease, bool changes, std::int64_t since);
  /// After a task that may have changed files, however it ended. `call` is the id of its records. It never
  /// throws, and cancelling does not cut it short.
  loop::Task<TakenChanges> take(Lease& lease, std::string call);
  /// Makes a set of what has changed since the last one, while no call will: after a stop or a close, and
  /// before a snapshot. Nothing runs in the sandbox meanwhile. It never throws.
  loop::Task<void> take_leftovers(bool last);
  /// Waits for its turn, and keeps that for as long as the writer lasts.
  loop::Task<std::unique_ptr<HostWriter>> writer(policy::Caller caller);

  /// Nothing in the view waits to be applied, and its layers have grown enough to be worth replacing.
  [[nodiscard]] bool wants_new_layer() const { return wants_new_layer_; }
  /// What its writable layer holds that no longer waits to be applied, and so is not the sandbox's own.
  [[nodiscard]] std::uint64_t settled_bytes() const { return settled_bytes_; }

 private:
  [[nodiscard]] bool others_may_run(const Lease* own) const;
  /// Holds still whatever else may be running.
  loop::Task<std::shared_ptr<void>> freeze_others(const Lease* own);
  loop::Task<TakenChanges> take_in_turn(const Lease* own, std::string call, bool last);
  loop::Task<void> record(const changes::Files& files, const policy::Caller& caller, const std::string& call);
  loop::Task<void> apply_if_allowed(WriteOrder order, changes::Files files, TakenChanges& taken);
  [[nodiscard]] std::shared_ptr<const policy::Plan> plan_now(const policy::Caller& caller) const;

  Sandbox& sandbox_;
  std::shared_ptr<ChangesLink> link_;
  changes::Origin origin_;
  std::shared_ptr<loop::Turnstile> line_ = std::make_shared<loop::Turnstile>();
  /// Who last used it, and so answers for what services change.
  policy::Caller caller_;
  bool wants_new_layer_ = false;
  std::uint64_t settled_bytes_ = 0;
};

}  // namespace pinfold::supervisor
