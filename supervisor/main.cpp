// pinfold-supervisor: parses, decides, captures and stores. It handles everything that callers and commands
// send, and so is given nothing: before it reads a byte of either it has no privilege, no network, and no
// file system but the artifacts' folder. One thread runs one event loop, and hands long or blocking work to a
// few others.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/confinement.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/sha256.hpp"
#include "pinfold/version.hpp"
#include "supervisor/confine.hpp"
#include "supervisor/rpc/server.hpp"

namespace pinfold::supervisor {
namespace {

/// How long calls have to end and be answered once the monitor has said to stop.
constexpr double kAnswerSeconds = 3;
/// How long the lasting sandboxes then have to stop and be synced.
constexpr double kPutAwaySeconds = 15;

/// What comes with `Setup`, in that order.
struct Descriptors {
  base::Fd listener;
  base::Fd launcher;
  base::Fd broker;
  base::Fd artifacts;
  base::Fd proxy;
  base::Fd log;
  base::Fd log_lock;
  /// It shows that this daemon lives, for as long as it is open.
  base::Fd marker;
};

ServerInfo describe(const launcher::HostReport& host, const std::string& not_confined) {
  ServerInfo info{.version = kVersion,
                  .protocol = kProtocol,
                  .features = {protocol::kFeatures.begin(), protocol::kFeatures.end()},
                  .cgroup = host.cgroup};
  for (const std::string& reason :
       {host.cpus_unavailable, host.memory_unavailable, host.pids_unavailable, not_confined}) {
    if (!reason.empty() && std::ranges::count(info.warnings, reason) == 0) info.warnings.push_back(reason);
  }
  return info;
}

policy::Unavailable unavailable_on(const Setup& setup) {
  const launcher::HostReport& host = setup.host;
  const auto needs_root = [&setup](const char* reason) { return setup.account ? "" : reason; };
  return {.cpus = host.cpus_unavailable,
          .memory = host.memory_unavailable,
          .pids = host.pids_unavailable,
          .other_users = needs_root(
              "on Docker, user needs a daemon that was started as root: use the namespace back end"),
          .layers = host.disk_unavailable,
          .container_layers =
              setup.account
                  ? host.disk_unavailable
                  : "on Docker, layers need a daemon that was started as root: use the namespace back end",
          .record = needs_root("only a daemon that was started as root can watch a sandbox's files without "
                               "changing how its programs behave"),
          .total_cpus = host.cpus_unavailable,
          .total_memory = host.memory_unavailable};
}

/// It is null if the monitor has gone, or has nothing to say after all.
policy::Shared policy_in(const base::Packet& packet) {
  if (packet.transfer != base::Transfer::kDone) return nullptr;
  base::codec::require(packet.fds.size() == 1);
  return std::make_shared<const policy::Policy>(
      base::decode<policy::Policy>(base::read_all(packet.fds[0].get(), "the policy")));
}

/// Makes each part of the supervisor, and gives it the parts that it uses.
class Supervisor {
 public:
  Supervisor(const Setup& setup, const std::string& not_confined, Descriptors& fds, base::Fd monitor,
             StateDisk state_disk, policy::Shared policy)
      : bounds_(setup.bounds),
        monitor_(std::move(monitor)),
        log_(open_log(std::move(fds.log), std::move(fds.log_lock), setup.daemon)),
        artifacts_(std::move(fds.artifacts), bounds_),
        helpers_{HelperLink(std::move(fds.launcher)), HelperLink(std::move(fds.broker)),
                 loop::Watch(std::move(fds.proxy)), setup.account.has_value(), std::move(state_disk)},
        admission_(policy_, unavailable_on(setup), registry_, approvals_, &engine_limits_, &helpers_),
        kept_(!setup.is_private && setup.host.disk_unavailable.empty(), admission_, registry_, helpers_,
              *log_),
        commands_(admission_, approvals_, change_methods_, pool_, templates_, registry_, *log_, refusals_,
                  artifacts_, tally_, policy_, setup.host.filters.without_writes),
        server_methods_(
            describe(setup.host, not_confined), commands_, registry_, *log_, refusals_, tally_, policy_,
            [this] { return gauges(); }, helpers_.totals, [this] { return ask_monitor(); }),
        image_methods_(helpers_, registry_, file_methods_.streams(), queue_, *log_, policy_,
                       setup.host.disk_unavailable) {
    use(std::move(policy));
    if (setup.is_private) {
      server_.add(std::move(fds.listener));
    } else {
      listener_ = std::move(fds.listener);
    }
    watch_monitor();
  }

  loop::Task<void> run() {
    const loop::Subscription launcher_lost = helpers_.launcher.lost.subscribe([this] { stop(); });
    const loop::Subscription broker_lost = helpers_.broker.lost.subscribe([this] { stop(); });
    // Callers wait in the socket's backlog until their sandboxes are back.
    if (listener_) {
      co_await kept_.load();
      if (!stopping_.requested()) server_.listen(std::move(listener_));
    }
    loop::spawn(drain());
    co_await stopping_.wait(changed_, [this] { return drained_; });
    co_await loop::until(changed_, [this] { return drained_; }, loop::after(kAnswerSeconds));
    if (answered_) co_await loop::until(changed_, [this] { return drained_; }, loop::after(kPutAwaySeconds));
    co_await log_->finish();
    loop::stop();
  }

 private:
  [[nodiscard]] Gauges gauges() const {
    return {bounds_,       queue_.running(),        queue_.waiting(),    registry_.count(),
            pool_.count(), artifacts_.used_bytes(), approvals_.waiting()};
  }

  /// Callers who ask at once share one answer.
  loop::Task<std::optional<MonitorFigures>> ask_monitor() {
    constexpr double kFiguresSeconds = 1;
    if (!std::exchange(figures_owed_, true)) base::send_packet(monitor_.fd(), "+");
    const bool in_time =
        co_await loop::until(changed_, [this] { return !figures_owed_; }, loop::after(kFiguresSeconds));
    co_return in_time ? std::optional(figures_) : std::nullopt;
  }

  /// It applies to requests from now on.
  void use(policy::Shared policy) {
    log_->use(policy->audit);
    pool_.reset(policy);
    templates_.reset(policy);
    helpers_.policy = policy;
    policy_ = std::move(policy);
    kept_.reconsider();
    for (const Handle* handle : registry_.all()) handle->sandbox->watch_for_idle_stop();
  }

  void watch_monitor() {
    monitor_.when(loop::Event::kReadable, [this] {
      const base::Packet packet = base::receive_packet(monitor_.fd());
      if (packet.transfer == base::Transfer::kClosed) return stop();
      if (packet.bytes == kFinishCalls) {
        queue_.close();
        stop_when_quiet();
      } else if (packet.bytes.size() > 1) {
        figures_ = base::decode<MonitorFigures>(packet.bytes);
        figures_owed_ = false;
        changed_.notify();
      } else if (policy::Shared policy = policy_in(packet)) {
        use(std::move(policy));
      }
      watch_monitor();
    });
  }

  /// The monitor says when the time for that is up.
  void stop_when_quiet() {
    constexpr double kLookSeconds = 0.01;
    if (queue_.running() + queue_.waiting() == 0) return stop();
    quiet_timer_.at(loop::after(kLookSeconds), [this] { stop_when_quiet(); });
  }

  void stop() {
    pool_.reset(nullptr);
    templates_.reset(nullptr);
    stopping_.request(Status::kEnvironmentInterrupted);
    detached_.interrupt_all();
  }

  /// Waits until nobody is served any more, and then until all that is owed to the log is there.
  loop::Task<void> drain() {
    co_await server_.await_end();
    detached_.interrupt_all();
    co_await detached_.await_none();
    answered_ = true;
    co_await kept_.put_away();
    drained_ = true;
    changed_.notify();
  }

  Bounds bounds_;
  loop::Watch monitor_;
  loop::Cancellation stopping_;
  base::Fd listener_;
  loop::Timer quiet_timer_;
  /// Every call is over.
  bool answered_ = false;
  bool drained_ = false;
  MonitorFigures figures_;
  bool figures_owed_ = false;
  loop::Signal changed_;
  /// A reload replaces it.
  policy::Shared policy_;

  std::unique_ptr<Log> log_;
  Refusals refusals_{*log_, policy_};
  ArtifactStore artifacts_;

  Helpers helpers_;
  EngineLimits engine_limits_{helpers_};
  Pool pool_{helpers_, *log_, bounds_};
  Templates templates_{pool_, bounds_};
  Registry registry_;

  Queue queue_{bounds_};
  Tally tally_;
  Approvals approvals_{*log_, policy_};
  Admission admission_;
  ChangeMethods change_methods_{approvals_, helpers_, queue_, *log_};
  Kept kept_;
  Commands commands_;
  Detachments detached_{commands_, queue_, registry_, *log_, refusals_, policy_};
  ServerMethods server_methods_;
  ExecMethods exec_methods_{commands_, detached_, queue_, *log_, policy_};
  NetworkMethods network_methods_{admission_, approvals_, registry_, helpers_, queue_, *log_, policy_};
  SandboxMethods sandbox_methods_{admission_, registry_, kept_, helpers_, queue_, *log_, policy_};
  SnapshotMethods snapshot_methods_{kept_, registry_, queue_, *log_, policy_, bounds_.snapshot_quota_bytes};
  FileMethods file_methods_{admission_, change_methods_, artifacts_, queue_, *log_, policy_};
  ImageMethods image_methods_;
  CodeActMethods codeact_methods_{admission_, commands_, sandbox_methods_, registry_,
                                  queue_,     *log_,     refusals_};

  Methods methods_{server_methods_,  exec_methods_,     detached_,       codeact_methods_,
                   sandbox_methods_, snapshot_methods_, file_methods_,   change_methods_,
                   image_methods_,   approvals_,        network_methods_};
  Server server_{methods_, helpers_, queue_, registry_, *log_, refusals_, policy_, stopping_};
};

void prepare_process() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  // Only the monitor says when to stop, and a broken pipe is just an error.
  base::set_all_signals_blocked(true);
  base::raise_descriptor_limit();
  // With a fixed threshold, the memory of one large message goes back to the kernel.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
  // Left to itself, malloc would count the processors by reading a file that is out of reach by then.
  ::mallopt(M_ARENA_MAX, 4);
  base::Sha256::load();
  // This starts no thread. It takes the descriptor that they need, as none may be left by then.
  loop::workers();
}

/// Takes its set-up from the monitor on stdin, confines this process, and serves until it is told to stop.
[[noreturn]] void serve() {
  prepare_process();
  base::Fd monitor(STDIN_FILENO);
  base::Packet packet = base::receive_packet(monitor.get());
  base::Packet disk = base::receive_packet(monitor.get());
  policy::Shared policy = policy_in(base::receive_packet(monitor.get()));
  if (!policy) ::_exit(0);  // The monitor gave up, and has said why.
  const auto setup = base::decode<Setup>(packet.bytes);
  std::vector<base::Fd>& got = packet.fds;
  base::codec::require(got.size() == sizeof(Descriptors) / sizeof(base::Fd));
  Descriptors fds{std::move(got[0]), std::move(got[1]), std::move(got[2]), std::move(got[3]),
                  std::move(got[4]), std::move(got[5]), std::move(got[6]), std::move(got[7])};

  StateDisk state_disk{disk.fds.empty() ? base::Fd() : std::move(disk.fds[0]),
                       base::decode<Floor>(disk.bytes).min_free_bytes};

  const std::string not_confined = confine(setup.account, fds.artifacts.get());
  Supervisor supervisor(setup, not_confined, fds, std::move(monitor), std::move(state_disk),
                        std::move(policy));
  loop::spawn(supervisor.run());
  loop::run();
  // Calls that outlasted the shutdown are still suspended. Closing their channels ends their commands.
  ::_exit(0);
}

}  // namespace
}  // namespace pinfold::supervisor

int main() {
  try {
    pinfold::supervisor::serve();
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    ::_exit(1);
  }
}
