#include "docker/spec.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "isolation/callers_groups.hpp"
#include "isolation/grants.hpp"

namespace pinfold::docker {
namespace {

constexpr const char* kSocketInContainer = "/.pinfold/socket";

/// `Mounts`, not `Binds`, which would create a source that is missing.
Json bind_mount(const std::string& source, const std::string& target, bool read_only) {
  return {{"Type", "bind"}, {"Source", source}, {"Target", target}, {"ReadOnly", read_only}};
}

/// The engine has no way to give several folders one tmpfs, so the scratch space is shared out among them.
Json scratch_folders(const Spec& spec) {
  struct Folder {
    const char* path;
    std::uint64_t shares;
    const char* mode;
  };
  std::vector<Folder> folders{
      {"/tmp", 4, "1777"}, {kHome, 2, "700"}, {"/dev/shm", 1, "1777"}, {"/var/tmp", 1, "1777"}};
  if (!spec.workspace) folders.push_back({"/workspace", 4, "755"});
  const std::uint64_t share = spec.request.scratch_bytes / (spec.workspace ? 8 : 12);
  // Podman takes no ids here, but has an option for those of the container's user.
  const std::string owner =
      spec.engine.podman ? ",U" : ",uid=" + std::to_string(spec.uid) + ",gid=" + std::to_string(spec.gid);
  Json tmpfs{{"/run/lock",
              "rw,nosuid,nodev,size=4k,mode=1777"}};  // Open to all in most images, and otherwise on disk.
  for (const Folder& folder : folders) {
    const bool read_only = spec.grant.read_only_workspace && folder.path == std::string_view("/workspace");
    tmpfs[folder.path] = std::string(read_only ? "ro" : "rw") +
                         ",exec,nosuid,nodev,size=" + std::to_string(share * folder.shares) +
                         ",mode=" + folder.mode + (folder.mode == std::string_view("1777") ? "" : owner);
  }
  if (!spec.engine.podman) return tmpfs;
  // Podman would put the host's subscription keys in this folder, and the image's files in all of them.
  tmpfs["/run/secrets"] = "ro,nosuid,nodev,size=4k,mode=755";
  for (Json& options : tmpfs) options = options.get<std::string>() + ",notmpcopyup";
  return tmpfs;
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
      {"Tmpfs", scratch_folders(spec)},
      {"Mounts",
       {bind_mount(spec.setup.init_path, base::kInitInContainer, true),
        bind_mount(spec.socket, kSocketInContainer, true)}},
  };
  if (spec.workspace)
    config["Mounts"].push_back(bind_mount(*spec.workspace, "/workspace", spec.grant.read_only_workspace));
  // Before version 25 the engine leaves the mounts below writable. The launcher sees to those for root.
  if (spec.workspace && spec.grant.read_only_workspace && ::geteuid() != 0)
    config["Mounts"].back()["BindOptions"]["NonRecursive"] = true;
  for (const std::string& path : spec.sockets)
    config["Mounts"].push_back(bind_mount("/dev/null", "/workspace" + path, true));
  if (request.other_users) config["CapAdd"] = {"SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL"};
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
  // Podman gives these folders to the container's first user, who is then root.
  if (spec.request.other_users && spec.engine.podman) {
    const bool has_own_workspace = !spec.workspace && !spec.grant.read_only_workspace;
    entry_point.push_back(std::string("give=") + kHome + (has_own_workspace ? ":/workspace" : ""));
  }
  for (const std::string& option : launcher::init_options(spec.request)) entry_point.push_back(option);
  // Podman takes even "none" for a check to schedule, so that is said only if the image has one.
  const bool may_have_check = !spec.engine.podman || !member(spec.image, "/Config/Healthcheck").is_null();
  return {{"Image", spec.image.at("Id")},  // The one that was inspected, even if its tag has moved since.
          {"Entrypoint", entry_point},
          {"Cmd", Json::array()},
          {"Healthcheck", may_have_check ? Json{{"Test", {"NONE"}}} : Json()},
          {"User", spec.request.other_users ? "0:0" : uid + ":" + std::to_string(spec.gid)},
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
