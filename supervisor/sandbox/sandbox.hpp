// A sandbox, from its building to its end. A fresh one comes from the pool, and its init runs one task. A
// lasting one is kept in the registry, and its init forks a reaper for each task. A call uses either kind
// through a `Lease`.
//
//   building ──▶ running ──▶ killing ──▶ draining ──▶ stopped
//                   ▲          ▲                        │
//                   └──────────┴────────────────────────┘
//
// Its files are a `Disk`. A lasting sandbox with no process left can give up its `Build` and sleep: at a
// snapshot, a restore, or a restart of the daemon. The next call builds it again from its layers.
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
#include "supervisor/sandbox/disk_meter.hpp"
#include "supervisor/sandbox/egress.hpp"
#include "supervisor/sandbox/recording.hpp"
#include "supervisor/sandbox/safeguards.hpp"
#include "supervisor/sandbox/stage.hpp"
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

  /// It is asleep until `begin_build`, or until a call wakes it. `origin` goes into the records of what
  /// happens in a lasting one.
  Sandbox(Helpers& helpers, Log& log, std::string id, std::shared_ptr<const policy::Plan> plan, Disk disk,
          Json origin = {});

  /// Starts building it for whoever is at the other end of `connection`.
  void begin_build(int connection);
  /// The same for a spare, whose plan has no folder to write in.
  void begin_build_ahead(int connection, bool awaits_workspace, bool awaits_staging);
  /// Starts giving a spare that is built the folders and limits of `plan`.
  void begin_claim(std::shared_ptr<const policy::Plan> plan);

  /// Waits until the back end has made it or has failed to, or `cancel` is requested.
  loop::Task<void> await_built(loop::Cancellation& cancel);
  /// Then makes it ready for tasks, or throws why it cannot be. `origin` is as above.
  loop::Task<void> open(const policy::Plan& plan, Json origin, int connection);

  /// For one that an earlier daemon left, with that generation.
  void resume_stopped(std::uint64_t generation);
  /// Only while it sleeps. With a `refusal`, the policy no longer allows it, and `plan` only describes it.
  void replan(std::shared_ptr<const policy::Plan> plan, std::optional<Error> refusal);

  /// Under a lease: gives it the network of `plan`, which is otherwise the one that it has.
  loop::Task<void> change_network(std::shared_ptr<const policy::Plan> plan, int connection);
  /// Under a lease: a connection to that port on its loopback. It is empty if nothing listens there.
  loop::Task<base::Fd> connect_to(std::uint16_t port);

  /// Has it outlast the daemon: `writer` stores its record. With `is_recorded`, there is one already.
  using RecordWriter = std::function<loop::Task<void>(Sandbox&)>;
  void keep(RecordWriter writer, bool is_recorded);
  [[nodiscard]] bool is_kept() const { return record_writer_ != nullptr; }
  /// Call it when its layers have changed. It does nothing unless it is kept.
  loop::Task<void> write_record();
  void erase_record();
  /// It sleeps, and must be woken before its layers go, or staged changes would go with them.
  [[nodiscard]] bool owes_a_take() const {
    return asleep() && disk_.untaken && !refusal_ && !disk_.damaged();
  }
  /// It counts as in use, for its idle timeout.
  void restart_idle_timer();

  /// Stops the processes that no reaper needs, until the result is destroyed. Freezes may overlap.
  loop::Task<std::shared_ptr<void>> freeze();
  /// Its files as they are now, which nothing will change. `lease` has not been admitted.
  loop::Task<Disk> seal(const Lease& lease, loop::Cancellation& cancel);
  /// Ends its processes, and gives it these files. Call it with no lease.
  loop::Task<void> restore(Disk disk);
  /// No call is admitted, and no stop goes on, while one of these is held.
  [[nodiscard]] std::shared_ptr<void> hold();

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
  /// Ends its commands and services for a reason of the daemon's own. Their results get `notice`.
  void end_work(const std::string& notice);
  /// Has it stopped once it has been idle for as long as today's policy allows.
  void watch_for_idle_stop();

  /// The members of a record that say whose sandbox this is.
  [[nodiscard]] Json about_itself() const;
  /// Those, and for what only the sandbox as a whole shows, the command that is running.
  [[nodiscard]] Json about() const;
  /// Records the `attempts` that are new, and `paths`, unless there is neither. `about` has any `exec`.
  void record_blocked(const init::Attempts& attempts, Json about, const std::vector<std::string>& paths = {});
  /// For connections to closed ports that are no command's, or that have a record of their own.
  void explain_closed_ports(std::uint64_t count) { build_->attempts.closed_ports += count; }
  /// Records something that no caller asked for.
  void record_event(std::string_view type, std::string_view reason);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const std::shared_ptr<const policy::Plan>& plan() const { return plan_; }
  [[nodiscard]] bool lasting() const { return plan_->lasting; }
  [[nodiscard]] SandboxInfo info() const;
  [[nodiscard]] bool stopping() const { return state_ == State::kKilling || state_ == State::kDraining; }
  [[nodiscard]] bool asleep() const { return build_ == nullptr; }
  [[nodiscard]] bool refused() const { return refusal_.has_value(); }
  [[nodiscard]] bool lost() const { return lost_; }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const Disk& disk() const { return disk_; }
  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  /// Whether processes may be running that belong to no call.
  [[nodiscard]] bool has_services() const {
    return has_services_ || (residents && residents->count_alive() > 0);
  }
  [[nodiscard]] const std::list<Lease*>& leases() const { return leases_; }
  [[nodiscard]] Helpers& helpers() const { return helpers_; }
  [[nodiscard]] Log& log() const { return log_; }
  /// How long init or a reaper may take to end a command.
  [[nodiscard]] double kill_seconds() const;

  // These need one that is awake, as it is under a lease that has been admitted.
  [[nodiscard]] bool has_landlock() { return backing().init().state().landlock; }
  Backing& backing() { return *build_->backing; }
  Safeguards& safeguards() { return build_->safeguards; }
  /// Null unless it has an allow-list, or has had one.
  Egress* egress() { return build_->egress.get(); }
  /// Null unless its workspace is staged or tracked.
  Stage* stage() { return build_->stage.get(); }
  /// Null on the native back end.
  DiskMeter* meter() { return build_->meter.get(); }
  /// Null unless its profile has `record`.
  Recording* recording() { return build_->recording.get(); }
  /// From the counters that came with it. Only a container's have the memory in use.
  [[nodiscard]] LiveUsage read_own_counters();

  loop::Signal changed;
  const loop::Clock::time_point made_at = loop::Clock::now();
  /// Its counters, if they were read ahead and nothing has run since.
  std::optional<Reading> baseline;
  /// How many of the kernel's kills for memory have been laid to some command.
  std::uint64_t explained_kills = 0;
  std::unique_ptr<Residents> residents;
  /// What it was asked for with, if it is a lasting one.
  std::shared_ptr<const SandboxRequest> request;
  /// Keeps its image in use, if it has no layer on the disk to do that.
  std::shared_ptr<base::Fd> image_lock;
  /// Stands in for it while its owner copies out files that it may no longer give itself.
  std::shared_ptr<Sandbox> rescuer;

 private:
  friend class Lease;

  /// All that the back end has made from its layers.
  struct Build {
    Build(Sandbox& sandbox, launcher::Create request, int connection);

    std::unique_ptr<Backing> backing;
    Safeguards safeguards;
    loop::Subscription watching_backing;
    std::shared_ptr<Egress> egress;
    std::unique_ptr<Stage> stage;
    std::unique_ptr<DiskMeter> meter;
    std::unique_ptr<Recording> recording;
    /// A lasting one's processor time, which is that of all its commands and services.
    Counters shared_counters;
    /// What its network had counted at the last record.
    init::Attempts attempts;
    loop::Subscription in_totals;
    /// An earlier build has written to its writable layers.
    bool resumed = false;
  };

  [[nodiscard]] bool admits() const { return !stopping() && holds_ == 0; }
  /// Whether it sleeps, or its staged layer is due to be replaced.
  [[nodiscard]] bool needs_waking(const Lease& lease) const;
  loop::Task<void> wake(Lease& lease, int connection);
  loop::Task<void> sleep();
  /// Whether no process is left in it, and no call but that of `lease` is at work there.
  loop::Task<bool> is_idle(const Lease& lease);
  void open_layers();
  loop::Task<void> start_egress(const policy::Plan& plan, int connection);
  static loop::Task<void> thaw(std::shared_ptr<Sandbox> self);

  void enter(State state);
  /// Finds out how its init ended, and throws that.
  loop::Task<void> refuse_as_lost(const char* when);
  [[nodiscard]] std::string why_lost() const;
  void on_backing_change();
  void on_lease_ended();

  static loop::Task<void> halt(std::shared_ptr<Sandbox> self);
  loop::Task<void> kill_all(bool quit);
  /// Before a stop's services end.
  loop::Task<void> record_services_attempts();

  /// A channel to a new reaper. It is empty if init has no room for the request now.
  base::Fd take_reaper();
  base::Fd fork_reaper();
  void prepare_reaper();
  void flush_drains();
  void watch_services();

  Helpers& helpers_;
  Log& log_;
  std::string id_;
  std::shared_ptr<const policy::Plan> plan_;
  Disk disk_;
  RecordWriter record_writer_;
  /// Those that its record may name, which must stay on the disk for that reason.
  Stack recorded_;
  std::uint64_t records_written_ = 0;
  Json origin_;
  std::optional<Error> refusal_;
  std::unique_ptr<Build> build_;
  std::size_t holds_ = 0;
  bool changing_network_ = false;
  std::weak_ptr<void> frozen_;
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
  loop::Clock::time_point used_at_ = made_at;
  loop::Timer idle_stop_timer_;
};

}  // namespace pinfold::supervisor
