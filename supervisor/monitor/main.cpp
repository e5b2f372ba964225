// pinfold-monitor: what `pinfold serve` becomes. It starts the helpers, gives each its share of the policy,
// and waits. It reads nothing from any client or command. If a helper ends, the whole daemon does.

#include <poll.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <exception>
#include <filesystem>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"
#include "policy/policy.hpp"
#include "supervisor/monitor/helper.hpp"
#include "supervisor/monitor/listener.hpp"
#include "supervisor/monitor/options.hpp"
#include "supervisor/monitor/run_dir.hpp"
#include "supervisor/monitor/state.hpp"

namespace pinfold::monitor {
namespace {

std::vector<launcher::Grant> grants_of(const policy::Policy& policy) {
  std::vector<launcher::Grant> grants;
  for (const policy::Profile& profile : policy.profiles) {
    launcher::Limits ceilings{.memory_bytes = profile.memory_bytes.ceiling, .pids = profile.pids.ceiling};
    if (profile.cpus.ceiling) ceilings.cpu_millis = std::llround(*profile.cpus.ceiling * 1000);
    for (const std::uint32_t uid : profile.callers) {
      for (const auto& [backend, permission] : profile.backends) {
        grants.push_back({uid, supervisor::kind_of(backend), profile.network,
                          profile.other_users.contains(backend), ceilings});
      }
    }
  }
  return grants;
}

/// This daemon's socket, state and images, and the usual places of other daemons' and of the Docker Engine's.
std::vector<std::string> hidden_paths(const Options& options, const std::string& image_dir) {
  std::vector<std::string> paths{options.socket,
                                 options.state_dir,
                                 base::kSystemSocket,
                                 base::default_socket().value_or(""),
                                 base::default_state_dir().value_or(""),
                                 base::environment_value("PINFOLD_SOCKET").value_or(""),
                                 kRootRunDirs,
                                 image_dir};
  for (const auto& sockets : {options.docker.sockets, default_engine_sockets()})
    paths.insert(paths.end(), sockets.begin(), sockets.end());
  std::erase_if(paths, [](const std::string& path) { return !path.starts_with('/'); });
  // Resolved now, before any sandbox could change a link on the way.
  for (std::string& path : paths) {
    std::error_code unreachable;
    const std::string real = std::filesystem::weakly_canonical(path, unreachable);
    if (!unreachable) path = real;
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  return paths;
}

launcher::HostReport set_up_launcher(const Helper& launcher, const launcher::Setup& setup,
                                     const std::string& init_path, const base::Fd& channel) {
  const base::Fd init = base::open_at(AT_FDCWD, init_path, O_PATH);
  if (::geteuid() == 0 && (~base::status_of(init.get()).st_mode & (S_IROTH | S_IXOTH)) != 0) {
    throw base::Failure(base::Cause::kHost,
                        "a sandbox's user must be able to run init: chmod 755 " + init_path);
  }
  base::send_packet(launcher.channel(), base::encode(setup), {channel.get(), init.get()});
  const base::Packet report = base::receive_packet(launcher.channel());
  if (report.transfer != base::Transfer::kDone)
    throw base::Failure(base::Cause::kHost, "the launcher did not start");
  return base::decode<launcher::HostReport>(report.bytes);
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

int serve(const Options& options) {
  const base::Fd stop_signals = base::watch_signals({SIGTERM, SIGINT, SIGQUIT});
  const auto account = supervisor_account();
  State state = open_state(options, account);
  std::optional<Listener> listener;
  if (!options.is_private()) listener.emplace(options.socket);

  const RunDir run_dir(state.gap.empty() ? options.state_dir : "");

  Helper launcher("pinfold-launcher");
  Helper supervisor("pinfold-supervisor");
  Helper broker("pinfold-docker");
  {
    launcher::Setup shared{.socket_path = options.socket,
                           .grants = grants_of(policy::built_in_policy(::geteuid(), options.docker_root)),
                           .hidden_paths = hidden_paths(options, options.image_dir),
                           .daemon_pids = {::getpid(), supervisor.pid(), broker.pid()},
                           .image_dir = options.image_dir,
                           .run_dir = run_dir.path()};
    if (options.is_private()) shared.daemon_pids.push_back(::getppid());
    const std::string init_path = base::own_program_dir() + "/pinfold-init";
    const auto [launchers_end, to_launcher] = base::make_channel();
    const auto [brokers_end, to_broker] = base::make_channel();
    const launcher::HostReport host = set_up_launcher(launcher, shared, init_path, launchers_end);
    // A user's broker refuses what it cannot mask, and that user's images are no more protected than their
    // programs.
    shared.hidden_paths = hidden_paths(options, "");
    base::send_packet(
        broker.channel(),
        base::encode(docker::Setup{shared, host.filters, options.docker, init_path, options.state_dir}),
        {brokers_end.get()});
    const supervisor::Setup setup{.owner = ::geteuid(),
                                  .account = account,
                                  .is_private = options.is_private(),
                                  .docker_root = options.docker_root,
                                  .bounds = options.bounds,
                                  .host = host,
                                  .store_gap = state.gap};
    const base::Fd clients = listener ? listener->take() : base::Fd(STDIN_FILENO);
    base::send_packet(supervisor.channel(), base::encode(setup),
                      {clients.get(), to_launcher.get(), to_broker.get(), state.artifacts.get()});
    state.artifacts.reset();
  }
  if (listener && ::isatty(STDERR_FILENO) == 1) base::complain("listening on " + options.socket);

  std::array<pollfd, 4> watched{{{stop_signals.get(), POLLIN, 0},
                                 {supervisor.pidfd(), POLLIN, 0},
                                 {launcher.pidfd(), POLLIN, 0},
                                 {broker.pidfd(), POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) <= 0) {
  }
  // In this order: the supervisor needs the launcher to end its commands.
  const bool supervisor_well = supervisor.stop();
  const bool broker_well = broker.stop();
  const bool launcher_well = launcher.stop();
  return supervisor_well && broker_well && launcher_well ? 0 : 1;
}

}  // namespace
}  // namespace pinfold::monitor

int main(int argc, char** argv) {
  try {
    pinfold::monitor::start_clean();
    return pinfold::monitor::serve(pinfold::monitor::parse_options(std::span(argv + 1, argv + argc)));
  } catch (const std::exception& error) {
    pinfold::base::complain(error.what());
    return 125;
  }
}
