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
#include "supervisor/monitor/state.hpp"

namespace pinfold::monitor {
namespace {

std::vector<launcher::Grant> grants_of(const policy::Policy& policy) {
  std::vector<launcher::Grant> grants;
  for (const policy::Profile& profile : policy.profiles) {
    launcher::Grant grant{
        .namespace_backend = profile.backends.contains(Backend::kNamespace),
        .native_backend = profile.backends.contains(Backend::kNative),
        .host_network = profile.network,
        .ceilings = {.memory_bytes = profile.memory_bytes.ceiling, .pids = profile.pids.ceiling}};
    if (profile.cpus.ceiling) grant.ceilings.cpu_millis = std::llround(*profile.cpus.ceiling * 1000);
    for (const std::uint32_t uid : profile.callers) {
      grant.uid = uid;
      grants.push_back(grant);
    }
  }
  return grants;
}

/// This daemon's socket and state, and the usual places of other daemons' and of the Docker Engine's.
std::vector<std::string> hidden_paths(const Options& options) {
  std::vector<std::string> paths{options.socket,
                                 options.state_dir,
                                 base::kSystemSocket,
                                 base::default_socket().value_or(""),
                                 base::default_state_dir().value_or(""),
                                 base::environment_value("PINFOLD_SOCKET").value_or(""),
                                 "/var/run/docker.sock"};
  if (const auto runtime = base::environment_value("XDG_RUNTIME_DIR"))
    paths.push_back(*runtime + "/docker.sock");
  const std::string engine = base::environment_value("DOCKER_HOST").value_or("");
  if (engine.starts_with("unix://")) paths.push_back(engine.substr(std::string_view("unix://").size()));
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

launcher::HostReport set_up_launcher(const Helper& launcher, const Helper& supervisor, const Options& options,
                                     const base::Fd& channel) {
  launcher::Setup setup{.socket_path = options.socket,
                        .grants = grants_of(policy::built_in_policy(::geteuid())),
                        .hidden_paths = hidden_paths(options),
                        .daemon_pids = {::getpid(), supervisor.pid()}};
  if (options.is_private()) setup.daemon_pids.push_back(::getppid());
  const std::string init_path = base::own_program_dir() + "/pinfold-init";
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

  Helper launcher("pinfold-launcher");
  Helper supervisor("pinfold-supervisor");
  {
    const auto [launchers_end, supervisors_end] = base::make_channel();
    const supervisor::Setup setup{.owner = ::geteuid(),
                                  .account = account,
                                  .is_private = options.is_private(),
                                  .bounds = options.bounds,
                                  .host = set_up_launcher(launcher, supervisor, options, launchers_end),
                                  .store_gap = state.gap};
    const base::Fd clients = listener ? listener->take() : base::Fd(STDIN_FILENO);
    base::send_packet(supervisor.channel(), base::encode(setup),
                      {clients.get(), supervisors_end.get(), state.artifacts.get()});
    state.artifacts.reset();
  }
  if (listener && ::isatty(STDERR_FILENO) == 1) base::complain("listening on " + options.socket);

  std::array<pollfd, 3> watched{
      {{stop_signals.get(), POLLIN, 0}, {supervisor.pidfd(), POLLIN, 0}, {launcher.pidfd(), POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) <= 0) {
  }
  // In this order: the supervisor needs the launcher to end its commands.
  const bool supervisor_well = supervisor.stop();
  const bool launcher_well = launcher.stop();
  return supervisor_well && launcher_well ? 0 : 1;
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
