#include "monitor/options.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "base/locations.hpp"
#include "base/units.hpp"
#include "monitor/serve_options.hpp"

namespace pinfold::monitor {
namespace {

base::Failure invalid(const std::string& message) { return {base::Cause::kInvalid, message}; }

std::string absolute_path(std::string_view path) {
  if (path.empty()) throw invalid("the path is empty");
  return path == "." ? std::filesystem::current_path() : std::filesystem::absolute(path);
}

std::uint64_t count_within(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const std::uint64_t count = base::parse_count(text);
  if (count < least) throw invalid("it must be at least " + std::to_string(least));
  if (count > most) throw invalid("it may be at most " + std::to_string(most));
  return count;
}

/// A longer time than `most_seconds` is cut to that, so that no deadline overflows.
std::uint64_t milliseconds_in(std::string_view text, double most_seconds) {
  const double seconds = base::parse_seconds(text);
  if (seconds < 0.001) throw invalid("it must be above 0");
  return static_cast<std::uint64_t>(std::llround(std::min(seconds, most_seconds) * 1000));
}

constexpr auto kServeOptions = std::to_array<ServeOption>({
    {"socket", "PATH", "Where to listen [/run/pinfold/socket; a user's: $XDG_RUNTIME_DIR/pinfold/socket]",
     [](Options& options, std::string_view value) { options.socket = absolute_path(value); }},
    {"state-dir", "DIR",
     "For the log, artifacts and layers [/var/lib/pinfold; a user's: ~/.local/state/pinfold]",
     [](Options& options, std::string_view value) { options.state_dir = absolute_path(value); }},
    {"policy", "FILE", "Who may run what; reloaded on SIGHUP [built in: only you]",
     [](Options& options, std::string_view value) { options.policy = absolute_path(value); }},
    {"max-running", "N", "Commands at once; a connection gets half [128]",
     [](Options& options, std::string_view value) {
       options.bounds.max_running = count_within(value, 1, UINT64_MAX);
     }},
    {"max-queued", "N", "Commands that may wait; a connection gets half [2048]",
     [](Options& options, std::string_view value) { options.bounds.max_queued = base::parse_count(value); }},
    {"artifact-quota", "SIZE", "Room for all artifacts [1G]",
     [](Options& options, std::string_view value) {
       options.bounds.artifact_quota_bytes = base::parse_size(value);
     }},
    {"artifact-expiry", "TIME", "How long an artifact is kept [24h]",
     [](Options& options, std::string_view value) {
       options.bounds.artifact_expiry_ms = milliseconds_in(value, 1e12);
     }},
    {"changes-quota", "SIZE", "Room for each caller's change sets [20G]",
     [](Options& options, std::string_view value) { options.changes_quota_bytes = base::parse_size(value); }},
    {"snapshot-quota", "SIZE", "Room for each caller's snapshots [50G]",
     [](Options& options, std::string_view value) {
       options.bounds.snapshot_quota_bytes = base::parse_size(value);
     }},
    {"image-quota", "SIZE", "Room for each caller's images, and for the shared ones [100G]",
     [](Options& options, std::string_view value) { options.image_quota_bytes = base::parse_size(value); }},
    {"min-free", "SIZE", "End commands that write when a disk has less room [1G, or 5% of a small disk]",
     [](Options& options, std::string_view value) { options.min_free_bytes = base::parse_size(value); }},
    {"drain", "TIME", "How long running commands get to finish after SIGTERM [5s]",
     [](Options& options, std::string_view value) {
       options.bounds.drain_ms =
           static_cast<std::uint64_t>(std::min(base::parse_seconds(value), 86400.0) * 1000);
     }},
    {"stock", "N", "Fresh sandboxes that may be built ahead; 0 for none [64]",
     [](Options& options, std::string_view value) { options.bounds.stock = count_within(value, 0, 256); }},
    {"stock-expiry", "TIME", "How long those wait for a request [2m]",
     [](Options& options, std::string_view value) {
       options.bounds.stock_expiry_ms = milliseconds_in(value, 1e8);
     }},
    {"image-dir", "DIR", "Root file systems for the namespace back end [images, beside the programs' folder]",
     [](Options& options, std::string_view value) { options.image_dir = absolute_path(value); }},
    {"docker-socket", "PATH",
     "Docker's or Podman's socket [$DOCKER_HOST, the Docker context, the usual ones]",
     [](Options& options, std::string_view value) { options.docker.sockets = {absolute_path(value)}; }},
    {"docker-runtime", "NAME", "The OCI runtime for containers [the engine's]",
     [](Options& options, std::string_view value) { options.docker.runtime = value; }},
    {"docker-timeout", "TIME", "For each call to the engine [30s]",
     [](Options& options, std::string_view value) {
       options.docker.timeout_ms = milliseconds_in(value, 86400);
     }},
    {"allow-docker-root", nullptr, "Allow --user on Docker, where root is the host's root",
     [](Options& options, std::string_view /*value*/) { options.docker_root = true; }},
});

void apply_argument(Options& options, std::string_view argument) {
  std::string name(argument.substr(0, argument.find('=')));
  std::ranges::replace(name, '_', '-');
  const auto* const option = std::ranges::find(kServeOptions, name, &ServeOption::name);
  if (option == kServeOptions.end()) throw invalid("unknown argument '" + name + "'; use `pinfold serve`");
  try {
    option->apply(options, argument.substr(std::min(name.size() + 1, argument.size())));
  } catch (const base::Failure& failure) {
    throw invalid("--" + name + ": " + failure.what());
  }
}

std::string usual_socket() {
  auto socket = base::environment_value("PINFOLD_SOCKET");
  if (!socket) socket = base::default_socket();
  if (!socket || socket->empty()) throw invalid("there is no socket path: pass --socket");
  return absolute_path(*socket);
}

}  // namespace

std::span<const ServeOption> serve_options() { return kServeOptions; }

Options parse_options(std::span<char*> arguments) {
  const std::string_view mode = arguments.empty() ? "" : arguments.front();
  Options options{
      .state_dir = base::default_state_dir().value_or(""),
      .image_dir = base::environment_value("PINFOLD_IMAGE_DIR")
                       .value_or(std::filesystem::path(base::own_program_dir()).parent_path() / "images")};
  if (mode != "serve" && mode != "private") throw invalid("use `pinfold serve`");
  for (const char* argument : arguments.subspan(1)) apply_argument(options, argument);
  if (mode == "serve" && options.socket.empty()) options.socket = usual_socket();
  if (mode == "private" && !options.is_private()) throw invalid("a private daemon has no socket");
  if (!options.policy.empty() && options.docker_root)
    throw invalid("--allow-docker-root is for the built-in policy: in a file, set other_users");
  // The defaults come from the environment, and may be relative.
  if (!options.state_dir.empty()) options.state_dir = absolute_path(options.state_dir);
  options.image_dir = absolute_path(options.image_dir);
  std::error_code unreachable;
  if (const auto real = std::filesystem::weakly_canonical(options.image_dir, unreachable); !unreachable)
    options.image_dir = real;
  return options;
}

}  // namespace pinfold::monitor
