// A sandbox, from its building to its end. A fresh one comes from the pool, and its init runs one task. A
// lasting one is kept in the registry, and its init forks a reaper for each task. A call uses either kind
// through a `Lease`.
//
//   building ──▶ running ──▶ killing ──▶ draining ──▶ stopped
//                   ▲          ▲                        │
//                   └──────────┴────────────────────────┘
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/backing.hpp"
#include "supervisor/sandbox/egress.hpp"
#include "supervisor/sandbox/safeguards.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

class Lease;

/// Interpreters that stay in a sandbox while no call uses them.
class Residents {
 public:
  Residents() = default;
  Residents(const Residents&) = delete;
  Residents& operator=(const Residents&) = delete;
  virtual ~Residents() = default;

  /// How many may be running code of an earlier call's.
  [[nodiscard]] virtual std::size_t count_alive() const { return 0; }
  /// Ends those of a borrowed handle that has been closed.
  virtual void forget_all_of(const std::string& /*handle*/) {}
};

class Sandbox : public std::enable_shared_from_this<Sandbox> {
 public:
  enum class State : std::uint8_t {
    kBuilding,
    kRunning,
    /// A stop is ending its processes.
    kKilling,
    /// They have gone, and the calls that the stop interrupted are leaving.
    kDraining,
    /// It has its files. The next command starts its next life, unless it is lost or closed.
    kStopped,
  };

  /// Starts building it for whoever is at the other end of `connection`. One that is built `ahead` must be
  /// claimed.
  Sandbox(Helpers& helpers, Log& log, std::string id, std::shared_ptr<const policy::Plan> plan,
          int connection, bool ahead = false);

  /// Waits until the back end has made it or has failed to, or `cancel` is requested.
  loop::Task<void> await_built(loop::Cancellation& cancel);
  /// Then makes it ready for tasks, or throws why it cannot be. `origin` goes into the records of its
  /// connections.
  loop::Task<void> open(const policy::Plan& plan, Json origin, int connection);

  /// Throws unless it can take a task.
  void check_usable() const;
  /// Call this for each command: after a stop, it starts the next life. Returns the generation of a lasting
  /// one.
  std::optional<std::uint64_t> revive();
  /// Calls `on_idle` once no call has used it for that long.
  void expire_after(double idle_seconds, loop::Callback on_idle);

  /// Interrupts every lease and kills every process, unless `generation` is given and past. It joins a stop
  /// that is under way.
  void begin_stop(std::optional<std::uint64_t> generation = {});
  /// The same, and then destroys it.
  void begin_close();
  /// Waits until the processes are gone; with `drained`, until the interrupted calls have left too.
  loop::Task<void> await_stop(bool drained);
  /// Records something that no caller asked for.
  void record_event(std::string_view type, std::string_view reason);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const std::shared_ptr<const policy::Plan>& plan() const { return plan_; }
  [[nodiscard]] bool lasting() const { return plan_->lasting; }
  [[nodiscard]] SandboxInfo info() const;
  [[nodiscard]] bool has_landlock() { return backing_->init().state().landlock; }
  /// How long init or a reaper may take to end a command.
  [[nodiscard]] double kill_seconds() const;

  Backing& backing() { return *backing_; }
  Safeguards& safeguards() { return safeguards_; }
  /// Null unless it has an allow-list.
  Egress* egress() { return egress_.get(); }

  loop::Signal changed;
  /// Its counters, if they were read ahead and nothing has run since.
  std::optional<Reading> baseline;
  /// How many of the kernel's kills for memory have been laid to some command.
  std::uint64_t explained_kills = 0;
  std::unique_ptr<Residents> residents;

 private:
  friend class Lease;

  [[nodiscard]] bool stopping() const { return state_ == State::kKilling || state_ == State::kDraining; }
  void enter(State state);
  /// Finds out how its init ended, and throws that.
  loop::Task<void> refuse_as_lost(const char* when);
  [[nodiscard]] std::string why_lost() const;
  void on_backing_change();
  void on_lease_ended();

  static loop::Task<void> halt(std::shared_ptr<Sandbox> self);
  loop::Task<void> kill_all(bool quit);

  /// A channel to a new reaper. It is empty if init has no room for the request now.
  base::Fd take_reaper();
  base::Fd fork_reaper();
  void prepare_reaper();
  void flush_drains();
  void watch_services();
  void restart_idle_timer();

  Helpers& helpers_;
  Log& log_;
  std::string id_;
  std::shared_ptr<const policy::Plan> plan_;
  std::unique_ptr<Backing> backing_;
  Safeguards safeguards_;
  std::unique_ptr<Egress> egress_;
  loop::Subscription watching_backing_;
  /// It is set once the sandbox is running.
  InitLink* init_ = nullptr;

  State state_ = State::kBuilding;
  /// Either means that it will take no more tasks, once the stop that goes with it is over.
  bool closed_ = false;
  bool lost_ = false;
  std::uint64_t generation_ = 1;
  /// How many stops have run to their end.
  std::uint64_t stops_ = 0;
  std::list<Lease*> leases_;

  base::Fd spare_reaper_;
  /// Pipes of finished commands that services still write to, for init to take.
  std::vector<base::Fd> to_drain_;
  /// A command has left processes running. That stands until the sandbox is stopped, or found empty.
  bool has_services_ = false;
  /// Init was asked whether they have ended, and no call has come since.
  bool asked_if_empty_ = false;
  loop::Timer services_timer_;

  double idle_seconds_ = 0;
  loop::Callback on_idle_;
  loop::Timer idle_timer_;
};

}  // namespace pinfold::supervisor
