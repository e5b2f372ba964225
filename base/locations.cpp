#include "base/locations.hpp"

#include <sys/stat.h>

#include <cstdlib>

#include "base/files.hpp"

namespace pinfold::base {
namespace {

/// The XDG specification has relative paths ignored.
std::optional<std::string> under(const char* variable, const char* rest) {
  const auto folder = environment_value(variable);
  return folder && folder->starts_with('/') ? std::optional(*folder + rest) : std::nullopt;
}

}  // namespace

std::optional<std::string> environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<std::string> default_state_dir() {
  if (auto chosen = environment_value("PINFOLD_STATE_DIR")) return chosen;
  if (::geteuid() == 0) return "/var/lib/pinfold";
  if (auto xdg = under("XDG_STATE_HOME", "/pinfold")) return xdg;
  if (const auto home = under("HOME", ""); home && ::access(home->c_str(), W_OK) == 0)
    return *home + "/.local/state/pinfold";
  // This is for a user with no home, such as `nobody`. Anyone could have put a link there.
  std::string homeless = "/var/tmp/pinfold-" + std::to_string(::geteuid());
  struct stat status{};
  if (::lstat(homeless.c_str(), &status) == 0 && status.st_uid != ::geteuid()) return std::nullopt;
  return homeless;
}

std::optional<std::string> default_socket() {
  if (::geteuid() == 0) return kSystemSocket;
  if (auto xdg = under("XDG_RUNTIME_DIR", "/pinfold/socket")) return xdg;
  const auto state = default_state_dir();
  return state ? std::optional(*state + "/socket") : std::nullopt;
}

std::string own_program_dir() {
  const std::string program = read_link(AT_FDCWD, "/proc/self/exe");
  return program.substr(0, program.rfind('/'));
}

}  // namespace pinfold::base
