#include "clients/cli/image/build_network.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/utf8.hpp"

namespace pinfold::image {
namespace {

std::string callers_path() { return base::environment_value("PATH").value_or(base::kSystemPath); }

/// Slirp4netns leads its gateway's address to the host's loopback unless it is told not to. Debian 12's
/// buildah cannot pass it an option, so it is made to find a script of the same name first.
std::optional<std::string> close_slirps_gateway(const std::string& slirp, Tools& tools) {
  const std::string folder = tools.scratch().path() + "/bin";
  base::check(::mkdir(folder.c_str(), 0700), "make", folder);
  const std::string script = tools.scratch().write(
      "bin/slirp4netns",
      fmt::format("#!/bin/sh\nexec {} --disable-host-loopback \"$@\"\n", base::shell_words({slirp})));
  base::check(::chmod(script.c_str(), 0700), "set the mode of", script);
  // Buildah would pass over a script that cannot be run, and take the program itself.
  if (::access(script.c_str(), X_OK) != 0)
    return "no program may run in the temporary folder (set TMPDIR to another)";
  tools.set_variable("PATH", folder + ":" + callers_path());
  return std::nullopt;
}

}  // namespace

std::optional<std::string> requested_network(const std::optional<std::string>& option) {
  if (option) return option;
  auto name = base::environment_value("PINFOLD_BUILD_NETWORK");
  if (name && name != "private" && name != "host" && name != "none")
    throw Error(ErrorCode::kInvalidRequest, "PINFOLD_BUILD_NETWORK must be private, host or none");
  return name;
}

std::optional<std::string> prepare_private_network(Tools& tools) {
  if (::geteuid() == 0) {
    // Root has a bridge. That needs iptables, and the PATH of cron or of `su` does not lead there.
    tools.set_variable("PATH", callers_path() + ":/usr/sbin:/sbin");
    return std::nullopt;
  }
  // An ordinary user's network is a program that serves a tap device.
  const auto slirp = find_tool("slirp4netns");
  if (!slirp && !find_tool("pasta")) return "the Debian package slirp4netns is not installed";
  if (::access("/dev/net/tun", R_OK | W_OK) != 0) return "this user may not open /dev/net/tun";
  if (slirp) return close_slirps_gateway(*slirp, tools);
  return std::nullopt;
}

}  // namespace pinfold::image
