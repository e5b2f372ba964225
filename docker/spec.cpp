#include "docker/spec.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <span>
#include <sstream>

#include "isolation/callers_groups.hpp"
#include "isolation/grants.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::docker {
namespace {

constexpr const char* kSocketInContainer = "/.pinfold/socket";

/// `Mounts`, not `Binds`, which would create a source that is missing.
Json bind_mount(const std::string& source, const std::string& target, bool read_only) {
  return {{"Type", "bind"}, {"Source", source}, {"Target", target}, {"ReadOnly", read_only}};
}

/// A workspace of the host's takes the place of the last.
std::span<const layout::ScratchFolder> scratch_folders(const Spec& spec) {
  return std::span(layout::kScratchFolders).first(layout::kScratchFolders.size() - (spec.workspace ? 1 : 0));
}

bool is_read_only(const Spec& spec, const layout::ScratchFolder& folder) {
  return spec.grant.read_only_workspace && folder.path == std::string_view("/workspace");
}

/// The engine has no way to give several folders one tmpfs, so a size that was named is shared out among
/// them. Otherwise each may take half the memory, and only the memory limit holds them all.
std::uint64_t size_in_memory(const Spec& spec, const layout::ScratchFolder& folder) {
  constexpr std::uint64_t kUsualMemory = 1 << 30;
  if (spec.request.scratch_bytes == 0) return spec.request.limits.memory_bytes.value_or(kUsualMemory) / 2;
  const auto shares_of = [](const layout::ScratchFolder& each) -> std::uint64_t {
    const std::string_view name = each.name;
    if (name == "tmp" || name == "workspace") return 4;
    return name == "home" ? 2 : 1;
  };
  std::uint64_t shares = 0;
  for (const layout::ScratchFolder& each : scratch_folders(spec)) shares += shares_of(each);
  return spec.request.scratch_bytes / shares * shares_of(folder);
}

std::string tmpfs_options(const Spec& spec, const layout::ScratchFolder& folder) {
  // Podman takes no ids here, but has an option for those of the container's user.
  const std::string owner =
      spec.engine.podman ? ",U" : ",uid=" + std::to_string(spec.uid) + ",gid=" + std::to_string(spec.gid);
  std::ostringstream options;
  options << (is_read_only(spec, folder) ? "ro" : "rw")
          << ",exec,nosuid,nodev,size=" << size_in_memory(spec, folder) << ",mode=" << std::oct << folder.mode
          << (folder.is_users ? owner : "");
  return options.str();
}

Json folders_in_memory(const Spec& spec) {
  // It is open to all in most images, and would otherwise be on the engine's disk.
  Json tmpfs{{"/run/lock", "rw,nosuid,nodev,size=4k,mode=1777"}};
  if (!spec.scratch) {
    for (const layout::ScratchFolder& folder : scratch_folders(spec))
      tmpfs[folder.path] = tmpfs_options(spec, folder);
  }
  if (!spec.engine.podman) return tmpfs;
  // Podman would put the host's subscription keys in this folder, and the image's files in all of them.
  tmpfs["/run/secrets"] = "ro,nosuid,nodev,size=4k,mode=755";
  for (Json& options : tmpfs) options = options.get<std::string>() + ",notmpcopyup";
  return tmpfs;
}

Json bound_folders(const Spec& spec) {
  Json mounts{bind_mount(spec.setup.init_path, base::kInitInContainer, true),
              bind_mount(spec.socket, kSocketInContainer, true)};
  if (spec.scratch) {
    for (const layout::ScratchFolder& folder : scratch_folders(spec))
      mounts.push_back(
          bind_mount(*spec.scratch + "/" + folder.name, folder.path, is_read_only(spec, folder)));
  }
  if (!spec.workspace) return mounts;
  mounts.push_back(bind_mount(*spec.workspace, "/workspace", spec.grant.read_only_workspace));
  // Before version 25 the engine leaves the mounts below writable. The launcher sees to those for root.
  if (spec.grant.read_only_workspace && ::geteuid() != 0) mounts.back()["BindOptions"]["NonRecursive"] = true;
  for (const std::string& path : spec.sockets)
    mounts.push_back(bind_mount("/dev/null", "/workspace" + path, true));
  for (const std::string& path : spec.worktrees) {
    mounts.push_back(bind_mount(*spec.workspace + path, "/workspace" + path, true));
    mounts.back()["BindOptions"]["NonRecursive"] = true;
  }
  return mounts;
}

/// The engine lays these over the image's own, whose PATH and the like its programs need.
Json environment(const Spec& spec) {
  Json env{std::string("HOME=") + kHome, "USER=sandbox", "LOGNAME=sandbox"};
  const Json images = member(spec.image, "/Config/Env");
  std::vector<std::string> fallbacks{"LANG=C.UTF-8", "SHELL=/bin/sh"};
  // Podman would pass on its own, which can hold a password.
  if (spec.engine.podman)
    fallbacks.insert(
        fallbacks.end(),
        {"http_proxy=", "https_proxy=", "ftp_proxy=", "HTTP_PROXY=", "HTTPS_PROXY=", "FTP_PROXY="});
  for (const std::string& fallback : fallbacks) {
    const std::string name = fallback.substr(0, fallback.find('=') + 1);
    if (std::none_of(images.begin(), images.end(),
                     [&](const Json& entry) { return entry.get<std::string>().starts_with(name); }))
      env.push_back(fallback);
  }
  return env;
}

/// Init must reach a socket on the host, and the workspace must keep its owners and its labels. Neither is
/// possible with the engine's own ids for containers, or under its SELinux type for them.
void adapt_to_engine(const EngineInfo& engine, Json& config) {
  if (engine.remaps_ids) config["UsernsMode"] = "host";
  if (engine.selinux) config["SecurityOpt"].push_back("label=disable");
  if (!engine.limits_swap) config.erase("MemorySwap");
  if (!engine.podman) return;
  // These are Docker's own defaults. A rootless engine takes only a range of ids that it has.
  config["Sysctls"] = {{"net.ipv4.ip_unprivileged_port_start", "0"},
                       {"net.ipv4.ping_group_range", engine.rootless ? "0 0" : "0 2147483647"}};
  // Podman would raise these to a million, and fail on a host that does not let it.
  std::ranges::copy(own_ulimits(), std::back_inserter(config["Ulimits"]));
}

/// Root's launcher does that from outside, so root's broker never adds these capabilities. Podman would
/// give the scratch folders to the user that init starts as.
bool init_redirects(const Spec& spec) {
  return spec.request.redirects && !spec.request.network && ::geteuid() != 0 &&
         (!spec.engine.podman || spec.uid == 0);
}

Json host_config(const Spec& spec) {
  const launcher::Create& request = spec.request;
  const launcher::Limits& limits = request.limits;
  const auto pids = request.cgroup_pids();
  Json config{
      {"NetworkMode", request.network ? "bridge" : "none"},
      // More CPUs than the host has is an error to the engine, and no limit in any case.
      {"NanoCpus",
       std::min(limits.cpu_millis.value_or(0), std::max<std::uint64_t>(spec.engine.cpus, 1) * 1000) *
           1'000'000},
      {"Memory", limits.memory_bytes.value_or(0)},
      {"MemorySwap", limits.memory_bytes.value_or(0)},
      {"PidsLimit", pids ? Json(*pids) : Json()},
      {"CapDrop", {"ALL"}},
      {"SecurityOpt", {"no-new-privileges"}},
      {"Init", false},
      {"IpcMode", "private"},
      {"AutoRemove", true},  // Init ends when the daemon does, and then nothing is left even after a crash.
      {"LogConfig", {{"Type", "none"}}},
      {"ExtraHosts", {"pinfold:127.0.1.1"}},
      {"Ulimits", Json::array({{{"Name", "core"}, {"Soft", 0}, {"Hard", 0}}})},
      {"Tmpfs", folders_in_memory(spec)},
      {"Mounts", bound_folders(spec)},
  };
  if (request.other_users) config["CapAdd"] = {"SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL"};
  // Init gives these up before it takes a request.
  if (init_redirects(spec)) {
    for (const char* name : {"NET_ADMIN", "NET_RAW", "SETPCAP"}) config["CapAdd"].push_back(name);
    if (!request.other_users) config["CapAdd"].push_back("SETUID");
  }
  // With no network, the engine would still give it the host's search domains. Podman refuses these keys.
  if (!request.network && !spec.engine.podman) config.update({{"Dns", {"127.0.0.1"}}, {"DnsSearch", {"."}}});
  if (!spec.setup.settings.runtime.empty()) config["Runtime"] = spec.setup.settings.runtime;
  // As in a namespace sandbox, an ordinary caller's groups grant and deny what they do outside.
  if (::geteuid() == 0) {
    for (const auto& group : launcher::held_groups(spec.caller, request, base::kFirstOwnId))
      config["GroupAdd"].push_back(std::to_string(group.held));
  } else if (spec.uid != 0) {
    config["GroupAdd"].push_back(std::to_string(spec.caller.gid));
    for (const gid_t group : spec.caller.groups) config["GroupAdd"].push_back(std::to_string(group));
  }
  adapt_to_engine(spec.engine, config);
  // As the launcher does, so that a closed connection to the proxy does not hold its port for a minute.
  if (init_redirects(spec)) config["Sysctls"]["net.ipv4.tcp_max_tw_buckets"] = "0";
  return config;
}

/// Podman keeps a limit on CPU in whole microseconds of each tenth of a second, and rounds down.
bool is_applied(const std::string& key, const Json& asked, const Json& applied) {
  constexpr std::int64_t kNanoCpusStep = 10'000;
  return applied == asked || (key == "NanoCpus" && applied == asked.get<std::int64_t>() - kNanoCpusStep);
}

}  // namespace

const Json& own_ulimits() {
  static const Json kUlimits = [] {
    Json ulimits;
    // The last of each is what Podman gives itself, and it may be unable to give a container more.
    for (const auto& [name, resource, podmans] :
         {std::tuple("nofile", RLIMIT_NOFILE, rlim_t{1} << 20), {"nproc", RLIMIT_NPROC, rlim_t{1} << 15}}) {
      rlimit limit{};
      base::check(::getrlimit(resource, &limit), "getrlimit");
      const rlim_t most = std::min(limit.rlim_max, podmans);
      ulimits.push_back({{"Name", name}, {"Soft", most}, {"Hard", most}});
    }
    return ulimits;
  }();
  return kUlimits;
}

Json container_config(const Spec& spec) {
  const std::string uid = std::to_string(spec.uid);
  Json entry_point{base::kInitInContainer, std::string("connect=") + kSocketInContainer};
  if (spec.request.other_users) entry_point.push_back("user=" + uid);
  if (init_redirects(spec)) entry_point.push_back("redirect=" + uid);
  for (const std::string& option : launcher::init_options(spec.request)) entry_point.push_back(option);
  // Podman takes even "none" for a check to schedule, so that is said only if the image has one.
  const bool may_have_check = !spec.engine.podman || !member(spec.image, "/Config/Healthcheck").is_null();
  return {{"Image", spec.image.at("Id")},  // The one that was inspected, even if its tag has moved since.
          {"Entrypoint", entry_point},
          {"Cmd", Json::array()},
          {"Healthcheck", may_have_check ? Json{{"Test", {"NONE"}}} : Json()},
          {"User", spec.request.other_users
                       ? "0:0"
                       : (init_redirects(spec) ? "0" : uid) + ":" + std::to_string(spec.gid)},
          {"Hostname", "pinfold"},
          {"WorkingDir", "/workspace"},
          {"Env", environment(spec)},
          {"Labels", {{kDaemonLabel, spec.setup.state_dir}, {kInstanceLabel, spec.setup.shared.run_dir}}},
          {"HostConfig", host_config(spec)}};
}

void check_applied(const Json& config, const Json& warnings, const Json& inspected) {
  const auto refuse = [&](const std::string& what) {
    throw base::Failure(base::Cause::kHost,
                        "the Docker engine did not apply " + what +
                            (warnings.empty() ? "" : ": " + warnings.dump()) +
                            ". Give it that cgroup controller, or use the namespace back end");
  };
  for (const std::string key : {"NetworkMode", "NanoCpus", "Memory", "MemorySwap", "PidsLimit"}) {
    const Json asked = member(config, "/HostConfig/" + key);
    if (!asked.is_null() && !is_applied(key, asked, member(inspected, "/HostConfig/" + key))) refuse(key);
  }
  if (warnings.dump().find("discarded") != std::string::npos) refuse("a limit");
}

}  // namespace pinfold::docker
