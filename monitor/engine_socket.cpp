#include "monitor/engine_socket.hpp"

#include <pwd.h>

#include <algorithm>
#include <filesystem>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "monitor/helper.hpp"

namespace pinfold::monitor {
namespace {

constexpr const char* kPodmanSocket = "/run/podman/podman.sock";

std::string docker_config_folder() {
  if (const auto named = base::environment_value("DOCKER_CONFIG")) return std::filesystem::absolute(*named);
  if (const auto home = base::environment_value("HOME")) return std::filesystem::absolute(*home + "/.docker");
  const passwd* const account = ::getpwuid(::geteuid());
  return std::string(account != nullptr ? account->pw_dir : "") + "/.docker";
}

docker::ContextAnswer ask_about_context() try {
  const docker::ContextQuestion question{docker_config_folder(), base::environment_value("DOCKER_CONTEXT")};
  if (!question.name && !base::exists_at(AT_FDCWD, question.folder + "/config.json")) return {};
  const Helper reader("pinfold-context");
  base::send_packet(reader.channel(), base::encode(question));
  return base::decode<docker::ContextAnswer>(base::receive_packet(reader.channel()).bytes);
} catch (const base::Failure& failure) {
  return {.refusal = std::string("the Docker context could not be read (") + failure.what() +
                     "): reinstall Pinfold"};
}

docker::ContextAnswer chosen_engine() {
  constexpr std::string_view kScheme = "unix://";
  const auto host = base::environment_value("DOCKER_HOST");
  if (!host) return ask_about_context();
  if (!host->starts_with(kScheme) || *host == kScheme)
    return {.refusal = "DOCKER_HOST is not a unix:// address: unset it"};
  return {.socket = std::filesystem::absolute(host->substr(kScheme.size()))};
}

}  // namespace

std::vector<std::string> default_engine_sockets() {
  std::vector<std::string> sockets{"/var/run/docker.sock"};
  // Its folder is usually closed to a user, who then can neither use it nor mask it.
  if (::access(kPodmanSocket, F_OK) == 0 || errno == ENOENT) sockets.emplace_back(kPodmanSocket);
  if (const auto runtime = base::environment_value("XDG_RUNTIME_DIR")) {
    sockets.insert(sockets.begin() + 1, *runtime + "/docker.sock");
    sockets.push_back(*runtime + "/podman/podman.sock");
  }
  // A rootless engine comes first for a user who may not use the system's.
  std::ranges::stable_partition(sockets,
                                [](const std::string& path) { return ::access(path.c_str(), W_OK) == 0; });
  return sockets;
}

Options with_engine_socket(Options options) {
  docker::Settings& settings = options.docker;
  if (!settings.sockets.empty()) return options;
  const docker::ContextAnswer chosen = chosen_engine();
  if (!chosen.refusal.empty()) {
    settings.why_no_socket = chosen.refusal + ", or pass --docker-socket; then start the daemon again";
  } else {
    settings.sockets = chosen.socket.empty() ? default_engine_sockets() : std::vector{chosen.socket};
  }
  return options;
}

}  // namespace pinfold::monitor
