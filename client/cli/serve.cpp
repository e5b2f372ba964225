#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "client/cli/commands.hpp"

namespace pinfold::cli {

/// Becomes the monitor, so that this program need not carry what the daemon links.
int serve(const ServeOptions& options) {
  auto socket = options.socket ? options.socket : base::environment_value("PINFOLD_SOCKET");
  if (!socket) socket = base::default_socket();
  if (!socket || socket->empty())
    throw Error(ErrorCode::kInvalidRequest, "there is no socket path: pass --socket");
  if (options.max_running == 0U) throw Error(ErrorCode::kInvalidRequest, "--max-running must be at least 1");

  std::vector<std::string> words{base::own_program_dir() + "/pinfold-monitor", "socket=" + *socket};
  if (options.state_dir) words.push_back("state_dir=" + *options.state_dir);
  const auto add = [&](const std::string& key, const std::optional<std::uint64_t>& value) {
    if (value) words.push_back(key + "=" + std::to_string(*value));
  };
  add("max_running", options.max_running);
  add("max_queued", options.max_queued);
  add("artifact_quota_bytes", options.artifact_quota_bytes);
  if (const auto seconds = options.artifact_expiry_seconds) {
    if (*seconds < 0.001) throw Error(ErrorCode::kInvalidRequest, "--artifact-expiry must be above 0");
    add("artifact_expiry_ms", std::llround(std::min(*seconds, 1e12) * 1000));
  }

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return base::check(::execv(argv[0], argv.data()), "start", words[0]);
}

}  // namespace pinfold::cli
