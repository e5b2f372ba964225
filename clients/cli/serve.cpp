#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "clients/cli/commands.hpp"

namespace pinfold::cli {

/// Becomes the monitor, so that this program need not carry what the daemon links.
int serve(const ServeOptions& options) {
  auto socket = options.socket ? options.socket : base::environment_value("PINFOLD_SOCKET");
  if (!socket) socket = base::default_socket();
  if (!socket || socket->empty())
    throw Error(ErrorCode::kInvalidRequest, "there is no socket path: pass --socket");
  if (options.policy && options.allow_docker_root)
    throw Error(ErrorCode::kInvalidRequest,
                "--allow-docker-root is for the built-in policy: in a file, set other_users");
  if (options.stock > 256U) throw Error(ErrorCode::kInvalidRequest, "--stock may be at most 256");
  if (options.max_running == 0U) throw Error(ErrorCode::kInvalidRequest, "--max-running must be at least 1");

  std::vector<std::string> words{base::own_program_dir() + "/pinfold-monitor", "socket=" + *socket};
  for (const auto& [key, value] : {std::pair("state_dir=", options.state_dir),
                                   {"image_dir=", options.image_dir},
                                   {"policy=", options.policy},
                                   {"docker_socket=", options.docker_socket},
                                   {"docker_runtime=", options.docker_runtime}}) {
    if (value) words.push_back(key + *value);
  }
  if (options.allow_docker_root) words.emplace_back("docker_root");
  const auto add = [&](const std::string& key, const std::optional<std::uint64_t>& value) {
    if (value) words.push_back(key + "=" + std::to_string(*value));
  };
  add("max_running", options.max_running);
  add("max_queued", options.max_queued);
  add("stock", options.stock);
  add("artifact_quota_bytes", options.artifact_quota_bytes);
  const auto add_ms = [&](const std::string& key, const std::string& flag,
                          const std::optional<double>& seconds, double most) {
    if (seconds && *seconds < 0.001) throw Error(ErrorCode::kInvalidRequest, flag + " must be above 0");
    if (seconds) add(key, std::llround(std::min(*seconds, most) * 1000));
  };
  add_ms("artifact_expiry_ms", "--artifact-expiry", options.artifact_expiry_seconds, 1e12);
  add_ms("stock_expiry_ms", "--stock-expiry", options.stock_expiry_seconds, 1e8);
  add_ms("docker_timeout_ms", "--docker-timeout", options.docker_timeout_seconds, 86400);

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return base::check(::execv(argv[0], argv.data()), "start", words[0]);
}

}  // namespace pinfold::cli
