// pinfold-monitor: what `pinfold serve` becomes. It reads the policy, starts the helpers, gives each its
// share, and looks after the log, whose key it alone holds. It reads nothing from any client or command. If a
// helper other than the proxy ends, the whole daemon does.

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <exception>
#include <filesystem>

#include "audit/members.hpp"
#include "audit/reader.hpp"
#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"
#include "monitor/engine_socket.hpp"
#include "monitor/grants.hpp"
#include "monitor/helper.hpp"
#include "monitor/layers_dir.hpp"
#include "monitor/listener.hpp"
#include "monitor/policy_file.hpp"
#include "monitor/service_manager.hpp"
#include "monitor/state.hpp"
#include "monitor/totals.hpp"

namespace pinfold::monitor {
namespace {

/// The supervisor gets this long to interrupt its commands and record their results, and then to sync its
/// layers.
constexpr std::chrono::seconds kStopTime(19);
/// How often a daemon that cannot watch its socket and state looks whether they are still in place.
constexpr int kLookMs = 1000;

constexpr int kCannotStart = 125;
constexpr const char* kBrokerProgram = "pinfold-docker";

struct LoadedPolicy {
  policy::Policy policy;
  /// Empty for the built-in one.
  std::string real_path{};
  std::string text{};
  proxy::Grants proxy_grants = proxy_grants_of(policy);
};

/// Prints the file's problems, and throws if it cannot be used.
LoadedPolicy load_policy(const Options& options) {
  if (options.policy.empty()) return {policy::built_in_policy(::geteuid(), options.docker_root)};
  PolicyFile file = read_policy_file(options.policy, ::geteuid(), ::geteuid() == 0);
  for (const policy::Problem& problem : file.parsed.problems)
    base::log_error(describe(options.policy, problem));
  // The problems may quote the file's secrets, so they are not for the log.
  if (!file.parsed.policy)
    throw base::Failure(base::Cause::kInvalid, "the policy has errors: see `pinfold policy check`");
  return {std::move(*file.parsed.policy), file.real_path, std::move(file.text)};
}

base::Fd open_program_for_all(const std::string& path) {
  base::Fd program = base::open_at(AT_FDCWD, path, O_PATH);
  if (::geteuid() == 0 && (~base::status_of(program.get()).st_mode & (S_IROTH | S_IXOTH)) != 0)
    throw base::Failure(base::Cause::kHost, "a sandbox's user must be able to run it: chmod 755 " + path);
  return program;
}

/// A broker that never started has no container, so a `Release` has nothing left to do.
std::string refusal_for_broker(std::string_view bytes, const base::Fault& fault) {
  launcher::Request request;
  try {
    request = base::decode<launcher::Request>(bytes);
  } catch (const std::exception&) {
    return base::encode(launcher::Reply{0, base::current_fault()});  // The broker would answer the same.
  }
  launcher::Reply reply{request.ticket, fault};
  if (std::holds_alternative<launcher::Release>(request.body)) reply.body = launcher::Released{};
  return base::encode(reply);
}

/// A file that goes meanwhile is not counted.
std::uint64_t bytes_in_folder(const std::string& folder) {
  std::uint64_t bytes = 0;
  std::error_code gone;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, gone)) {
    const std::uintmax_t size = entry.file_size(gone);
    if (!gone) bytes += size;
  }
  return bytes;
}

constexpr const char* kIncompleteReload = "; the reload is incomplete: send SIGHUP again";

class Monitor {
 public:
  Monitor(const Options& options, State state, LayersDir layers, const LoadedPolicy& first)
      : options_(options),
        state_(std::move(state)),
        layers_(std::move(layers)),
        listener_(options.is_private() ? nullptr : std::make_unique<Listener>(options.socket)),
        run_dir_(options.state_dir) {
    if (listener_) layers_.adopt_leftovers();
    const auto [launchers_end, to_launcher] = base::make_channel();
    const launcher::Setup shared = set_up_launcher(launchers_end);
    set_up_supervisor(to_launcher, set_up_broker(shared));
    hand_out(first);
    send_policy_if_recorded();
    state_.log->start_serving();
    if (listener_) notify_service_manager("READY=1");
    if (listener_ && ::isatty(STDERR_FILENO) == 1) base::log_error("listening on " + options.socket);
  }

  int run() {
    // A private daemon is in a hurry, so it does this while its first command is on the way.
    if (!listener_) layers_.adopt_leftovers();
    // A private daemon has no socket, and so nobody to fail but through a request, which wakes it.
    if (listener_)
      path_watch_ = watch_folders({std::filesystem::absolute(options_.socket).parent_path(),
                                   options_.state_dir, options_.state_dir + "/" + audit::kFolder});
    bool in_place = is_in_place();
    while (in_place && poll_once(listener_ && !path_watch_ ? kLookMs : -1, true)) in_place = is_in_place();
    if (asked_to_stop_ && listener_) let_calls_finish();
    supervisor_.hang_up();
    const auto end = std::chrono::steady_clock::now() + kStopTime;
    while (std::chrono::steady_clock::now() < end && poll_once(100, false)) {
    }
    // The supervisor stops first, because it needs the others to end its commands.
    const bool supervisor_well = supervisor_.stop();
    const bool broker_well = broker_.stop();
    const bool launcher_well = launcher_.stop();
    return proxy_.stop() && supervisor_well && broker_well && launcher_well && in_place ? 0 : 1;
  }

 private:
  [[nodiscard]] uid_t supervisor_uid() const { return state_.account ? state_.account->uid : ::geteuid(); }

  /// A second signal cuts this short.
  void let_calls_finish() {
    base::drain_signals(stop_signals_.get());
    base::send_packet(supervisor_.channel(), supervisor::kFinishCalls);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(options_.bounds.drain_ms);
    while (std::chrono::steady_clock::now() < end && poll_once(20, true)) {
    }
  }

  /// A daemon that nobody can reach, or whose log nobody can find, must not go on as if all were well.
  [[nodiscard]] bool is_in_place() const {
    const auto missing =
        listener_ && !listener_->is_in_place() ? options_.socket : missing_part(state_, options_.state_dir);
    if (missing)
      base::log_error(*missing +
                      " has been deleted, moved or replaced, so the daemon is stopping. Start it again");
    return !missing;
  }

  launcher::Setup set_up_launcher(const base::Fd& launchers_end) {
    // Helpers that start later are born in whichever cgroup the launcher moves the monitor to.
    launcher::Setup setup{.socket_path = options_.socket,
                          .hidden_paths = hidden_paths(options_, options_.image_dir),
                          .daemon_pids = {::getpid(), supervisor_.pid()},
                          .image_dir = options_.image_dir,
                          .run_dir = run_dir_.path(),
                          .supervisor_uid = supervisor_uid(),
                          .layers_dir = layers_.path(),
                          .changes_dir = options_.state_dir + "/changes",
                          .temporary_layers = options_.is_private(),
                          .changes_quota_bytes = options_.changes_quota_bytes,
                          .min_free_bytes = options_.min_free_bytes,
                          .stores_dir = options_.state_dir + "/layers/images",
                          .image_quota_bytes = options_.image_quota_bytes};
    if (options_.is_private()) setup.daemon_pids.push_back(::getppid());
    std::vector<base::Fd> programs;
    std::vector<int> fds{launchers_end.get()};
    for (const char* name : launcher::kProgramNames)
      fds.push_back(programs.emplace_back(open_program_for_all(base::own_program_dir() + "/" + name)).get());
    base::send_packet(launcher_.channel(), base::encode(setup), fds);
    const base::Packet report = base::receive_packet(launcher_.channel());
    if (report.transfer != base::Transfer::kDone)
      throw base::Failure(base::Cause::kHost, "the launcher did not start");
    host_ = base::decode<launcher::HostReport>(report.bytes);
    return setup;
  }

  /// Returns the supervisor's end of the broker's channel.
  base::Fd set_up_broker(launcher::Setup shared) {
    // A user's broker refuses what it cannot mask, and that user's images are no more protected than their
    // programs.
    shared.hidden_paths = hidden_paths(options_, "");
    std::string setup = base::encode(docker::Setup{shared, options_.docker, init_path_, options_.state_dir});
    // A private daemon is in a hurry, so it removes leftovers only if it comes to use the engine.
    if (listener_) start_sweeper(setup);
    return broker_.prepare(std::move(setup));
  }

  /// A broker that is given no channel removes the containers of dead daemons, and exits.
  void start_sweeper(const std::string& setup) {
    if (std::ranges::all_of(options_.docker.sockets, base::is_absent)) return;
    try {
      base::send_packet(sweeper_.emplace(kBrokerProgram).channel(), setup);
    } catch (const base::Failure& failure) {
      base::log_error(failure.what());  // Everything but Docker works without that program.
    }
  }

  void set_up_supervisor(const base::Fd& to_launcher, const base::Fd& to_broker) {
    const audit::LogOwner& log = state_.log->log_owner();
    const supervisor::Setup setup{.account = state_.account,
                                  .is_private = options_.is_private(),
                                  .bounds = options_.bounds,
                                  .host = host_,
                                  .daemon = log.daemon()};
    const base::Fd clients = listener_ ? listener_->take() : base::Fd(STDIN_FILENO);
    const base::Fd to_proxy = proxy_.prepare(base::encode(proxy::Setup{options_.socket, supervisor_uid()}));
    const base::Fd log_channel = state_.log->make_channel();
    const base::Fd log_lock = log.open_lock();
    base::send_packet(supervisor_.channel(), base::encode(setup),
                      {clients.get(), to_launcher.get(), to_broker.get(), state_.artifacts.get(),
                       to_proxy.get(), log_channel.get(), log_lock.get(), log.marker()});
    const base::Fd on_disk = file_on_disk_of(layers_.path());
    base::send_packet(supervisor_.channel(), base::encode(supervisor::Floor{options_.min_free_bytes}),
                      on_disk ? std::vector{on_disk.get()} : std::vector<int>());
  }

  /// A descriptor of the folder itself would lead the supervisor to every file of the host's.
  static base::Fd file_on_disk_of(const std::string& folder) {
    const base::Fd file(::open(folder.c_str(), O_TMPFILE | O_EXCL | O_WRONLY | O_CLOEXEC, 0));
    return base::Fd(file ? ::open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), O_PATH | O_CLOEXEC)
                         : -1);
  }

  /// The supervisor comes last, so that the others are ready for what it then asks. They do not depend on the
  /// record, or a supervisor could keep its old ceilings by keeping the log from being written.
  void hand_out(LoadedPolicy loaded) {
    loaded.policy.totals = on_this_host(loaded.policy.totals, options_.state_dir);
    const std::string grants = base::encode(grants_of(loaded.policy, loaded.real_path, host_));
    launcher_.send_in_memory_file(grants);
    broker_.set_grants(grants);
    proxy_.set_grants(base::encode(loaded.proxy_grants));
    state_.log->policy_loaded(loaded.policy, loaded.real_path, loaded.text);
    unsent_policy_ = base::encode(loaded.policy);
  }

  /// No command may run under a policy that the log does not have yet.
  void send_policy_if_recorded() {
    if (!unsent_policy_ || !state_.log->is_up_to_date()) return;
    supervisor_.send_in_memory_file(*std::exchange(unsent_policy_, std::nullopt));
  }

  std::optional<LoadedPolicy> load_again() {
    try {
      return load_policy(options_);
    } catch (const std::exception& error) {
      base::log_error(std::string(error.what()).append("; the old policy stays in force"));
      state_.log->policy_refused(options_.policy, error.what());
      return std::nullopt;
    }
  }

  void reload() {
    if (options_.policy.empty()) return;
    std::optional<LoadedPolicy> loaded;
    figures_.last_reload_failed = true;
    try {
      loaded = load_again();
      if (loaded) hand_out(*loaded);
      figures_.last_reload_failed = !loaded;
      if (loaded && ::isatty(STDERR_FILENO) == 1) base::log_error("reloaded " + options_.policy);
    } catch (const base::Failure& failure) {
      if (failure.os_error() == EIO) throw;  // A sync reports a loss only once.
      base::log_error(std::string(failure.what()) + (loaded ? kIncompleteReload : ""));
    }
    if (figures_.last_reload_failed) ++figures_.failed_reloads;
  }

  /// Whatever the supervisor says asks for these. If it does not read, it cannot hold the monitor up.
  void send_figures() {
    char dropped = 0;
    if (::recv(supervisor_.channel(), &dropped, 1, MSG_DONTWAIT) <= 0) return;
    figures_.log_bytes = bytes_in_folder(options_.state_dir + "/" + audit::kFolder);
    const std::string bytes = base::encode(figures_);
    ::send(supervisor_.channel(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void finish_reload() try { send_policy_if_recorded(); } catch (const base::Failure& failure) {
    base::log_error(std::string(failure.what()) + kIncompleteReload);
  }

  /// Waits for events and handles them. Returns false if the supervisor has gone, and while `serving` also
  /// for any other reason to stop.
  bool poll_once(int most_ms, bool serving) {
    enum Source : std::uint8_t {
      kLog,
      kSupervisor,
      kStop,
      kLauncher,
      kReload,
      kProxy,
      kBroker,
      kSweeper,
      kPaths,
      kFigures,
      kSources
    };
    LogService& log = *state_.log;
    std::array<pollfd, kSources> watched{};
    watched.fill({-1, POLLIN, 0});
    watched[kLog].fd = log.channel();
    watched[kSupervisor].fd = supervisor_.pidfd();
    if (serving) {
      watched[kStop].fd = stop_signals_.get();
      watched[kLauncher].fd = launcher_.pidfd();
      watched[kReload].fd = reload_signal_.get();
      watched[kProxy].fd = proxy_.watched();
      watched[kBroker].fd = broker_.watched();
      watched[kSweeper].fd = sweeper_ ? sweeper_->pidfd() : -1;
      watched[kPaths].fd = path_watch_.get();
      watched[kFigures].fd = supervisor_.channel();
    }
    const int log_ms = log.timeout_ms();
    ::poll(watched.data(), watched.size(),
           log_ms >= 0 && (most_ms < 0 || log_ms < most_ms) ? log_ms : most_ms);
    const auto ready = [&watched](Source source) { return watched.at(source).revents != 0; };
    if (ready(kLog)) log.on_message();
    log.do_due_work();
    if (ready(kReload)) {
      base::drain_signals(reload_signal_.get());
      reload();
    }
    if (serving) finish_reload();
    if (ready(kProxy) && !proxy_.on_readable()) return false;
    if (ready(kBroker) && !broker_.on_readable()) return false;
    if (ready(kFigures)) send_figures();
    if (ready(kSweeper)) sweeper_.reset();
    if (ready(kPaths)) drain_watch(path_watch_.get());
    asked_to_stop_ = ready(kStop);
    return !ready(kSupervisor) && !ready(kStop) && !ready(kLauncher);
  }

  const Options& options_;
  const std::string init_path_ = base::own_program_dir() + "/pinfold-init";
  const base::Fd stop_signals_ = base::watch_signals({SIGTERM, SIGINT, SIGQUIT});
  const base::Fd reload_signal_ = base::watch_signals({SIGHUP});
  State state_;
  LayersDir layers_;
  std::unique_ptr<Listener> listener_;
  base::Fd path_watch_;
  RunDir run_dir_;
  Helper launcher_{"pinfold-launcher"};
  Helper supervisor_{"pinfold-supervisor"};
  OnDemandHelper broker_{kBrokerProgram, refusal_for_broker};
  OnDemandHelper proxy_{"pinfold-proxy"};
  std::optional<Helper> sweeper_;
  launcher::HostReport host_;
  supervisor::MonitorFigures figures_;
  bool asked_to_stop_ = false;
  /// The supervisor gets this once its record is written.
  std::optional<std::string> unsent_policy_;
};

/// A private daemon's client is waiting on the connection, and would take a bare hang-up to mean that its
/// command may have run. So it gets a refusal with no id, which is about the whole connection.
void refuse_private_client(const std::string& reason) {
  constexpr int kRefused = -32000;
  const nlohmann::json error{{"code", kRefused},
                             {"message", reason},
                             {"data", {{"error_code", name_of(ErrorCode::kCommandUnavailable)}}}};
  base::write_all(STDIN_FILENO,
                  "{" + audit::members_of({{"jsonrpc", "2.0"}, {"id", nullptr}, {"error", error}}) + "}\n",
                  "the client's connection");
  // Some runtimes drop what they have not read once a write fails, so the first request is let in.
  constexpr int kFirstRequestMs = 2000;
  pollfd client{STDIN_FILENO, POLLIN, 0};
  ::poll(&client, 1, kFirstRequestMs);
}

int serve(const Options& options) {
  const LoadedPolicy policy = load_policy(options);
  get_own_scope();
  State state;
  std::optional<LayersDir> layers;
  try {
    state = open_state(options);
    layers.emplace(options.state_dir, options.is_private());
  } catch (const base::Failure& failure) {
    if (!options.is_private()) throw;
    refuse_private_client(std::string(state.log ? "" : "nothing runs while the log cannot be written: ") +
                          failure.what());
    return kCannotStart;
  }
  return Monitor(options, std::move(state), std::move(*layers), policy).run();
}

/// Nothing that the starter happened to leave may reach a helper or a command.
void start_clean() {
  base::check(::close_range(3, ~0U, 0), "close inherited descriptors");
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) base::check(::open("/dev/null", O_RDWR), "open /dev/null");
  }
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();
  ::umask(022);
}

}  // namespace
}  // namespace pinfold::monitor

int main(int argc, char** argv) {
  using namespace pinfold::monitor;
  try {
    start_clean();
    return serve(with_engine_socket(parse_options(std::span(argv + 1, argv + argc))));
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    return kCannotStart;
  }
}
