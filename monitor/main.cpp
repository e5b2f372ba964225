// pinfold-monitor: what `pinfold serve` becomes. It reads the policy, starts the helpers, gives each its
// share, and looks after the log, whose key it alone holds. It reads nothing from any client or command. If a
// helper ends, the whole daemon does.

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <exception>
#include <filesystem>

#include "audit/reader.hpp"
#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"
#include "monitor/grants.hpp"
#include "monitor/helper.hpp"
#include "monitor/listener.hpp"
#include "monitor/notice.hpp"
#include "monitor/place_watch.hpp"
#include "monitor/policy_file.hpp"
#include "monitor/proxy_host.hpp"
#include "monitor/run_dir.hpp"
#include "monitor/scope.hpp"
#include "monitor/state.hpp"

namespace pinfold::monitor {
namespace {

/// For the supervisor to interrupt its commands and record their results.
constexpr std::chrono::seconds kDrainTime(4);
/// How often a daemon that cannot watch its socket and state looks whether they are still in place.
constexpr int kLookMs = 1000;

struct LoadedPolicy {
  policy::Policy policy;
  /// Empty for the built-in one.
  std::string real_path;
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
  return {std::move(*file.parsed.policy), file.real_path};
}

base::Fd open_program_for_all(const std::string& path) {
  base::Fd program = base::open_at(AT_FDCWD, path, O_PATH);
  if (::geteuid() == 0 && (~base::status_of(program.get()).st_mode & (S_IROTH | S_IXOTH)) != 0)
    throw base::Failure(base::Cause::kHost, "a sandbox's user must be able to run it: chmod 755 " + path);
  return program;
}

template <class Message>
void send_in_memory_file(const Helper& helper, const Message& message) {
  base::send_packet(helper.channel(), "+", {base::memory_file(base::encode(message)).get()});
}

class Monitor {
 public:
  Monitor(const Options& options, const LoadedPolicy& first)
      : options_(options),
        state_(open_state(options, account_)),
        listener_(options.is_private() ? nullptr : std::make_unique<Listener>(options.socket)),
        run_dir_(state_.gap.empty() ? options.state_dir : "") {
    const auto [launchers_end, to_launcher] = base::make_channel();
    const auto [brokers_end, to_broker] = base::make_channel();
    set_up_sandbox_makers(launchers_end, brokers_end);
    set_up_supervisor(to_launcher, to_broker);
    hand_out(first);
    if (listener_) tell_service_manager("READY=1");
    if (listener_ && ::isatty(STDERR_FILENO) == 1) base::log_error("listening on " + options.socket);
  }

  int run() {
    // A private daemon has no socket, and so nobody to fail but through a request, which wakes it.
    if (listener_)
      places_ = watch_places({std::filesystem::absolute(options_.socket).parent_path(), options_.state_dir,
                              options_.state_dir + "/" + audit::kFolder});
    bool in_place = is_in_place();
    while (in_place && wait(listener_ && !places_ ? kLookMs : -1, true)) in_place = is_in_place();
    supervisor_.hang_up();
    const auto end = std::chrono::steady_clock::now() + kDrainTime;
    while (std::chrono::steady_clock::now() < end && wait(100, false)) {
    }
    // In this order: the supervisor needs the launcher to end its commands.
    const bool supervisor_well = supervisor_.stop();
    const bool broker_well = broker_.stop();
    const bool launcher_well = launcher_.stop();
    return proxy_.stop() && supervisor_well && broker_well && launcher_well && in_place ? 0 : 1;
  }

 private:
  [[nodiscard]] uid_t supervisor_uid() const { return account_ ? account_->uid : ::geteuid(); }

  /// A daemon that nobody can reach, or whose log nobody can find, must not go on as if all were well.
  [[nodiscard]] bool is_in_place() const {
    const auto missing =
        listener_ && !listener_->is_in_place() ? options_.socket : missing_part(state_, options_.state_dir);
    if (missing)
      base::log_error(*missing +
                      " has been deleted, moved or replaced, so the daemon is stopping. Start it again");
    return !missing;
  }

  void set_up_sandbox_makers(const base::Fd& launchers_end, const base::Fd& brokers_end) {
    launcher::Setup shared{.socket_path = options_.socket,
                           .hidden_paths = hidden_paths(options_, options_.image_dir),
                           .daemon_pids = {::getpid(), supervisor_.pid(), broker_.pid()},
                           .image_dir = options_.image_dir,
                           .run_dir = run_dir_.path(),
                           .supervisor_uid = supervisor_uid()};
    if (options_.is_private()) shared.daemon_pids.push_back(::getppid());
    const std::string init_path = base::own_program_dir() + "/pinfold-init";
    const base::Fd init = open_program_for_all(init_path);
    const base::Fd guard = open_program_for_all(base::own_program_dir() + "/pinfold-guard");
    base::send_packet(launcher_.channel(), base::encode(shared),
                      {launchers_end.get(), init.get(), guard.get()});
    const base::Packet report = base::receive_packet(launcher_.channel());
    if (report.transfer != base::Transfer::kDone)
      throw base::Failure(base::Cause::kHost, "the launcher did not start");
    host_ = base::decode<launcher::HostReport>(report.bytes);
    // A user's broker refuses what it cannot mask, and that user's images are no more protected than their
    // programs.
    shared.hidden_paths = hidden_paths(options_, "");
    base::send_packet(
        broker_.channel(),
        base::encode(docker::Setup{shared, host_.filters, options_.docker, init_path, options_.state_dir}),
        {brokers_end.get()});
  }

  void set_up_supervisor(const base::Fd& to_launcher, const base::Fd& to_broker) {
    supervisor::Setup setup{.account = account_,
                            .is_private = options_.is_private(),
                            .bounds = options_.bounds,
                            .host = host_,
                            .state_gap = state_.gap};
    const base::Fd clients = listener_ ? listener_->take() : base::Fd(STDIN_FILENO);
    const base::Fd to_proxy = proxy_.prepare({options_.socket, supervisor_uid()});
    std::vector<int> fds{clients.get(), to_launcher.get(), to_broker.get(), state_.artifacts.get(),
                         to_proxy.get()};
    const base::Fd log_channel = state_.log ? state_.log->make_channel() : base::Fd();
    const base::Fd log_lock = state_.log ? state_.log->log_owner().open_lock() : base::Fd();
    if (state_.log) {
      setup.daemon = state_.log->log_owner().daemon();
      fds.insert(fds.end(), {log_channel.get(), log_lock.get(), state_.log->log_owner().marker()});
    }
    base::send_packet(supervisor_.channel(), base::encode(setup), fds);
  }

  /// The supervisor last, so that the others are ready for what it then asks. They do not wait for the
  /// record, or it could keep its old ceilings by keeping the log locked.
  void hand_out(const LoadedPolicy& loaded) {
    const launcher::Grants grants = grants_of(loaded.policy, loaded.real_path, host_);
    send_in_memory_file(launcher_, grants);
    send_in_memory_file(broker_, grants);
    proxy_.use(loaded.proxy_grants);
    if (state_.log) state_.log->policy_loaded(loaded.policy, loaded.real_path);
    send_in_memory_file(supervisor_, loaded.policy);
  }

  std::optional<LoadedPolicy> load_again() {
    try {
      return load_policy(options_);
    } catch (const std::exception& error) {
      base::log_error(std::string(error.what()).append("; the old policy stays in force"));
      if (state_.log) state_.log->policy_refused(options_.policy, error.what());
      return std::nullopt;
    }
  }

  void reload() {
    if (options_.policy.empty()) return;
    std::optional<LoadedPolicy> loaded;
    try {
      loaded = load_again();
      if (loaded) hand_out(*loaded);
      if (loaded && ::isatty(STDERR_FILENO) == 1) base::log_error("reloaded " + options_.policy);
    } catch (const base::Failure& failure) {
      if (failure.os_error() == EIO) throw;  // A sync reports a loss only once.
      base::log_error(std::string(failure.what()) +
                      (loaded ? "; the reload is incomplete: send SIGHUP again" : ""));
    }
  }

  /// Sees to one event. False if the supervisor has gone; while `serving`, also for any other reason to stop.
  bool wait(int most_ms, bool serving) {
    const auto if_serving = [serving](int fd) { return pollfd{serving ? fd : -1, POLLIN, 0}; };
    LogService* const log = state_.log.get();
    std::array<pollfd, 8> watched{{{log != nullptr ? log->channel() : -1, POLLIN, 0},
                                   if_serving(reload_signal_.get()),
                                   if_serving(proxy_.watched()),
                                   if_serving(places_.get()),
                                   {supervisor_.pidfd(), POLLIN, 0},
                                   if_serving(stop_signals_.get()),
                                   if_serving(launcher_.pidfd()),
                                   if_serving(broker_.pidfd())}};
    const int log_ms = log != nullptr ? log->patience_ms() : -1;
    ::poll(watched.data(), watched.size(),
           log_ms >= 0 && (most_ms < 0 || log_ms < most_ms) ? log_ms : most_ms);
    if (watched[0].revents != 0) log->answer();
    if (log != nullptr) log->tick();
    if (watched[1].revents != 0) {
      base::drain_signals(reload_signal_.get());
      reload();
    }
    if (watched[2].revents != 0 && !proxy_.tend()) return false;
    if (watched[3].revents != 0) drain_watch(places_.get());
    return std::all_of(watched.begin() + 4, watched.end(),
                       [](const pollfd& end) { return end.revents == 0; });
  }

  const Options& options_;
  const base::Fd stop_signals_ = base::watch_signals({SIGTERM, SIGINT, SIGQUIT});
  const base::Fd reload_signal_ = base::watch_signals({SIGHUP});
  const std::optional<supervisor::Account> account_ = supervisor_account();
  State state_;
  std::unique_ptr<Listener> listener_;
  base::Fd places_;
  RunDir run_dir_;
  Helper launcher_{"pinfold-launcher"};
  Helper broker_{"pinfold-docker"};
  Helper supervisor_{"pinfold-supervisor"};
  ProxyHost proxy_;
  launcher::HostReport host_;
};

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
    const Options options = parse_options(std::span(argv + 1, argv + argc));
    const LoadedPolicy policy = load_policy(options);
    get_own_scope();
    return Monitor(options, policy).run();
  } catch (const std::exception& error) {
    pinfold::base::log_error(error.what());
    return 125;
  }
}
