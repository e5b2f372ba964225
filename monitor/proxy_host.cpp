#include "monitor/proxy_host.hpp"

#include <poll.h>

#include <algorithm>
#include <cmath>

#include "base/channel.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::monitor {
namespace {

std::string read_routes_file(const std::string& path, bool secret) {
  const base::Fd file = base::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  const struct stat status = base::status_of(file.get());
  if (secret && (status.st_uid != ::geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0))
    throw base::Failure(
        base::Cause::kDenied,
        path + " holds a route's secret, so it must belong to the daemon's user, with mode 600");
  if (!secret &&
      ((status.st_uid != 0 && status.st_uid != ::geteuid()) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0))
    throw base::Failure(base::Cause::kDenied,
                        path + " says who gets a route's secret, so no other user may be able to write it");
  return base::read_all(file.get(), path, secret ? 8 << 10 : 1 << 20);
}

/// Less what an editor adds.
std::string secret_in(const std::string& path) {
  std::string value = read_routes_file(path, true);
  if (value.starts_with("\xEF\xBB\xBF")) value.erase(0, 3);
  value.erase(value.find_last_not_of(" \t\r\n") + 1).erase(0, value.find_first_not_of(" \t\r\n"));
  if (value.empty() ||
      std::ranges::any_of(value, [](unsigned char byte) { return byte < ' ' || byte > '~'; }))
    throw base::Failure(base::Cause::kInvalid,
                        path + " must hold one line of ASCII: the value for the route's header");
  return value;
}

std::string certificates_in(const std::string& path) {
  if (path.empty()) return "";
  std::string text = read_routes_file(path, false);
  if (text.find("-----BEGIN CERTIFICATE-----") == std::string::npos || text.find('\0') != std::string::npos)
    throw base::Failure(base::Cause::kInvalid, path + " must hold certificates in PEM");
  return text;
}

}  // namespace

proxy::Grants proxy_grants_of(const policy::Policy& policy) {
  proxy::Grants grants;
  for (const policy::Profile& profile : policy.profiles) {
    const bool any_list = profile.network.ceiling == Network::kHost;
    if (!any_list && profile.network.ceiling != Network::kAllow) continue;
    grants.push_back({profile.name,
                      profile.callers,
                      any_list,
                      profile.allowed_hosts,
                      {},
                      static_cast<std::uint64_t>(std::llround(profile.network_idle_seconds * 1000))});
    for (const policy::Route& route : profile.routes) {
      grants.back().routes.push_back({route.name, route.host, route.port, route.path, route.header,
                                      route.prefix + secret_in(route.value_file),
                                      certificates_in(route.ca_file)});
    }
  }
  return grants;
}

base::Fd ProxyHost::prepare(proxy::Setup setup) {
  setup_ = std::move(setup);
  auto [ours, supervisors] = base::make_channel();
  channel_ = std::move(ours);
  return std::move(supervisors);
}

void ProxyHost::use(proxy::Grants grants) {
  grants_ = std::move(grants);
  if (helper_) send_grants();
}

bool ProxyHost::tend() {
  pollfd request{channel_.get(), POLLIN, 0};
  if (helper_ || ::poll(&request, 1, 0) != 1 || (request.revents & POLLHUP) != 0) return false;
  try {
    helper_ = std::make_unique<Helper>("pinfold-proxy");
  } catch (const std::exception& error) {
    base::log_error(error.what());
    base::receive_packet(channel_.get());  // That request fails, and the next tries again.
    return true;
  }
  base::send_packet(helper_->channel(), base::encode(setup_), {channel_.get()});
  channel_.reset();
  send_grants();
  return true;
}

void ProxyHost::send_grants() const {
  base::send_packet(helper_->channel(), "+", {base::memory_file(base::encode(grants_)).get()});
}

}  // namespace pinfold::monitor
