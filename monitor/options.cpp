#include "monitor/options.hpp"

#include <filesystem>
#include <map>

#include "base/locations.hpp"
#include "base/units.hpp"

namespace pinfold::monitor {
namespace {

std::vector<std::string> usual_engine_sockets() {
  constexpr std::string_view kScheme = "unix://";
  if (const auto host = base::environment_value("DOCKER_HOST")) {
    if (!host->starts_with(kScheme) || *host == kScheme) return {};
    return {std::filesystem::absolute(host->substr(kScheme.size()))};
  }
  return default_engine_sockets();
}

}  // namespace

std::vector<std::string> default_engine_sockets() {
  std::vector<std::string> sockets{"/var/run/docker.sock"};
  // A rootless engine's. It comes first for a user who may not use the system's.
  if (const auto runtime = base::environment_value("XDG_RUNTIME_DIR")) {
    sockets.insert(::access(sockets[0].c_str(), W_OK) == 0 ? sockets.end() : sockets.begin(),
                   *runtime + "/docker.sock");
  }
  return sockets;
}

Options parse_options(std::span<char*> arguments) {
  Options options{
      .state_dir = base::default_state_dir().value_or(""),
      .image_dir = base::environment_value("PINFOLD_IMAGE_DIR")
                       .value_or(std::filesystem::path(base::own_program_dir()).parent_path() / "images"),
      .docker = {.sockets = usual_engine_sockets()}};
  std::string engine_socket;
  bool is_private = false;
  const std::map<std::string_view, bool*> flags{{"private", &is_private},
                                                {"docker_root", &options.docker_root}};
  const std::map<std::string_view, std::string*> texts{
      {"socket", &options.socket},       {"state_dir", &options.state_dir},
      {"image_dir", &options.image_dir}, {"policy", &options.policy},
      {"docker_socket", &engine_socket}, {"docker_runtime", &options.docker.runtime}};
  const std::map<std::string_view, std::uint64_t*> counts{
      {"max_running", &options.bounds.max_running},
      {"max_queued", &options.bounds.max_queued},
      {"artifact_quota_bytes", &options.bounds.artifact_quota_bytes},
      {"artifact_expiry_ms", &options.bounds.artifact_expiry_ms},
      {"stock", &options.bounds.stock},
      {"stock_expiry_ms", &options.bounds.stock_expiry_ms},
      {"docker_timeout_ms", &options.docker.timeout_ms}};
  for (const std::string_view argument : arguments) {
    const std::string_view key = argument.substr(0, argument.find('='));
    const std::string_view value = argument.substr(std::min(key.size() + 1, argument.size()));
    if (flags.contains(key)) {
      *flags.at(key) = true;
    } else if (texts.contains(key)) {
      *texts.at(key) = value;
    } else if (counts.contains(key)) {
      *counts.at(key) = base::parse_count(value);
    } else {
      throw base::Failure(base::Cause::kInvalid,
                          "unknown argument '" + std::string(key) + "'; use `pinfold serve`");
    }
  }
  if (is_private != options.is_private()) throw base::Failure(base::Cause::kInvalid, "use `pinfold serve`");
  for (std::string* path :
       {&options.socket, &options.state_dir, &options.image_dir, &options.policy, &engine_socket}) {
    if (!path->empty()) *path = std::filesystem::absolute(*path);
  }
  std::error_code unreachable;
  if (const auto real = std::filesystem::weakly_canonical(options.image_dir, unreachable); !unreachable)
    options.image_dir = real;
  if (!engine_socket.empty()) options.docker.sockets = {engine_socket};
  return options;
}

}  // namespace pinfold::monitor
