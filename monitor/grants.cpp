#include "monitor/grants.hpp"

#include <pwd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <set>

#include "base/base64.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "monitor/engine_socket.hpp"
#include "monitor/policy_file.hpp"
#include "monitor/state.hpp"
#include "monitor/totals.hpp"

namespace pinfold::monitor {
namespace {

launcher::Limits ceilings_of(const policy::Profile& profile, Backend backend,
                             const launcher::HostReport& host) {
  // A limit that the file does not name is dropped where it cannot be enforced, so it cannot be insisted on.
  const auto ceiling = [&](const auto& limit, const std::string& unavailable) {
    return limit.named || unavailable.empty() || backend == Backend::kDocker ? limit.ceiling : std::nullopt;
  };
  launcher::Limits ceilings{.memory_bytes = ceiling(profile.memory_bytes, host.memory_unavailable),
                            .pids = ceiling(profile.pids, host.pids_unavailable)};
  if (const auto cpus = ceiling(profile.cpus, host.cpus_unavailable))
    ceilings.cpu_millis = std::llround(*cpus * 1000);
  return ceilings;
}

/// What an engine can enforce is known only once it is asked, which the broker does.
launcher::Droppable droppable_of(const policy::Profile& profile, Backend backend) {
  if (backend != Backend::kDocker) return {};
  return {.cpus = !profile.cpus.named, .memory = !profile.memory_bytes.named, .pids = !profile.pids.named};
}

/// Of root, of the people in /etc/passwd, and of each user whom the policy names. A directory service is not
/// asked for all of its own.
std::vector<std::string> homes_of_accounts(const policy::Policy& policy) {
  constexpr uid_t kFirstPerson = 1000;
  std::set<std::string> homes;
  const auto add = [&homes](const passwd* account) {
    if (account != nullptr && account->pw_dir != nullptr && account->pw_dir[0] == '/')
      homes.insert(account->pw_dir);
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen("/etc/passwd", "re"), std::fclose);
  for (const passwd* account = nullptr; file && (account = ::fgetpwent(file.get())) != nullptr;) {
    if (account->pw_uid == 0 || account->pw_uid >= kFirstPerson) add(account);
  }
  for (const policy::Profile& profile : policy.profiles) {
    for (const uid_t uid : profile.callers.uids) add(::getpwuid(uid));
  }
  std::vector<std::string> real;
  for (const std::string& home : homes) {
    if (home != "/") real.push_back(real_path(home));
  }
  return real;
}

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

/// Reads a route's secret, without the white space and byte-order mark that an editor adds.
std::string secret_in(const std::string& path) {
  std::string value = read_routes_file(path, true);
  if (value.starts_with("\xEF\xBB\xBF")) value.erase(0, 3);
  value.erase(value.find_last_not_of(" \t\r\n") + 1).erase(0, value.find_first_not_of(" \t\r\n"));
  if (value.empty() ||
      std::ranges::any_of(value, [](unsigned char byte) { return byte < ' ' || byte > '~'; }))
    throw base::Failure(
        base::Cause::kInvalid,
        path + " must hold one line of ASCII: a route's secret, or an upstream proxy's USER:PASSWORD");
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

launcher::Grants grants_of(const policy::Policy& policy, const std::string& policy_path,
                           const launcher::HostReport& host) {
  std::vector<std::string> secret;
  std::vector<std::string> key_folders;
  if (!policy_path.empty()) secret.push_back(policy_path);
  for (const policy::Profile& profile : policy.profiles) {
    for (const policy::Route* route : profile.secret_holders()) {
      secret.push_back(real_path(route->value_file));
      std::ranges::copy(route->value_folders, std::back_inserter(key_folders));
    }
  }
  const std::vector<std::string> homes = homes_of_accounts(policy);
  launcher::Grants grants;
  for (const policy::Profile& profile : policy.profiles) {
    for (const Backend backend : profile.backends) {
      if (backend == Backend::kNative && profile.beyond_native()) continue;
      grants.push_back(
          {.profile = profile.name,
           .kind = supervisor::kind_of(backend),
           .callers = profile.callers,
           .not_root = backend == Backend::kNative && !profile.native_root,
           .network = profile.allows_network(backend),
           .other_users = std::ranges::count(profile.other_users, backend) > 0,
           .ceilings = ceilings_of(profile, backend, host),
           .droppable = droppable_of(profile, backend),
           .scratch_bytes = profile.scratch_bytes.ceiling.value_or(UINT64_MAX),
           .images = profile.images,
           .workspaces = profile.workspaces,
           .read_only_paths = profile.real_read_only_paths,
           .writable_paths = backend == Backend::kNamespace ? profile.writable_paths : policy::Texts(),
           .hidden_paths = profile.hidden_paths,
           .protected_paths = profile.protected_paths,
           .key_folders = key_folders,
           .read_only_workspace = profile.writes == policy::Permission::kDeny,
           .permits = supervisor::permits_of(profile.permits),
           .homes = homes,
           .disk_bytes = profile.disk_bytes.ceiling.value_or(UINT64_MAX),
           .must_stage = profile.workspace_mode != WorkspaceMode::kDirect &&
                         profile.writes != policy::Permission::kDeny,
           .add_images = profile.add_images,
           .hidden_patterns = profile.hidden_patterns,
           .record = profile.record.any(),
           .host_total = cgroup_limits_of(policy.totals.host),
           .caller_total = cgroup_limits_of(policy.totals.caller)});
      std::ranges::copy(secret, std::back_inserter(grants.back().hidden_paths));
    }
  }
  return grants;
}

std::vector<std::string> hidden_paths(const Options& options, const std::string& image_dir) {
  std::vector<std::string> paths{options.socket,
                                 options.state_dir,
                                 base::kSystemSocket,
                                 base::default_socket().value_or(""),
                                 base::default_state_dir().value_or(""),
                                 base::environment_value("PINFOLD_SOCKET").value_or(""),
                                 kRootRunDirs,
                                 image_dir};
  for (const auto& sockets : {options.docker.sockets, default_engine_sockets()})
    paths.insert(paths.end(), sockets.begin(), sockets.end());
  std::erase_if(paths, [](const std::string& path) { return !path.starts_with('/'); });
  // Resolved now, before any sandbox could change a link on the way.
  for (std::string& path : paths) path = real_path(path);
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  return paths;
}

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
    grants.back().asks = profile.confirm_unlisted;
    if (const auto& upstream = profile.upstream_proxy) {
      const policy::Route& server = upstream->server;
      const std::string secret =
          server.value_file.empty() ? "" : "Basic " + base::to_base64(secret_in(server.value_file));
      grants.back().upstream = {server.host, server.port, secret, upstream->direct};
    }
    for (const policy::Route& route : profile.routes) {
      grants.back().routes.push_back({route.name, route.host, route.port, route.path, route.header,
                                      route.prefix + secret_in(route.value_file),
                                      certificates_in(route.ca_file)});
    }
  }
  return grants;
}

}  // namespace pinfold::monitor
