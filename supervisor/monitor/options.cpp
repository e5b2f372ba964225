#include "supervisor/monitor/options.hpp"

#include <filesystem>

#include "base/locations.hpp"
#include "base/units.hpp"

namespace pinfold::monitor {

Options parse_options(std::span<char*> arguments) {
  Options options{.state_dir = base::default_state_dir().value_or("")};
  bool is_private = false;
  for (const std::string_view argument : arguments) {
    const std::string_view key = argument.substr(0, argument.find('='));
    const std::string value(argument.substr(std::min(key.size() + 1, argument.size())));
    if (key == "private") {
      is_private = true;
    } else if (key == "socket") {
      options.socket = std::filesystem::absolute(value);
    } else if (key == "state_dir") {
      options.state_dir = value;
    } else if (key == "max_running") {
      options.bounds.max_running = base::parse_count(value);
    } else if (key == "max_queued") {
      options.bounds.max_queued = base::parse_count(value);
    } else if (key == "artifact_quota_bytes") {
      options.bounds.artifact_quota_bytes = base::parse_count(value);
    } else if (key == "artifact_expiry_ms") {
      options.bounds.artifact_expiry_ms = base::parse_count(value);
    } else {
      throw base::Failure(base::Cause::kInvalid,
                          "unknown argument '" + std::string(key) + "'; use `pinfold serve`");
    }
  }
  if (is_private != options.is_private()) throw base::Failure(base::Cause::kInvalid, "use `pinfold serve`");
  if (!options.state_dir.empty()) options.state_dir = std::filesystem::absolute(options.state_dir);
  return options;
}

}  // namespace pinfold::monitor
