#include "docker/spec.hpp"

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
  const std::string owner = ",uid=" + std::to_string(spec.uid) + ",gid=" + std::to_string(spec.gid);
  Json tmpfs{{"/run/lock",
              "rw,nosuid,nodev,size=4k,mode=1777"}};  // Open to all in most images, and otherwise on disk.
  for (const Folder& folder : folders) {
    const bool read_only = spec.grant.read_only_workspace && folder.path == std::string_view("/workspace");
    tmpfs[folder.path] = std::string(read_only ? "ro" : "rw") +
                         ",exec,nosuid,nodev,size=" + std::to_string(share * folder.shares) +
                         ",mode=" + folder.mode + (folder.mode == std::string_view("1777") ? "" : owner);
  }
  return tmpfs;
}

/// The engine lays these over the image's own, whose PATH and the like its programs need.
Json environment(const Spec& spec) {
  Json env{std::string("HOME=") + kHome, "USER=sandbox", "LOGNAME=sandbox"};
  const Json images = member(spec.image, "/Config/Env");
  for (const std::string fallback : {"LANG=C.UTF-8", "SHELL=/bin/sh"}) {
    const std::string name = fallback.substr(0, fallback.find('=') + 1);
    if (std::none_of(images.begin(), images.end(),
                     [&](const Json& entry) { return entry.get<std::string>().starts_with(name); }))
      env.push_back(fallback);
  }
  return env;
}

Json host_config(const Spec& spec) {
  const launcher::Create& request = spec.request;
  const launcher::Limits& limits = request.limits;
  const auto pids = request.cgroup_pids();
  Json config{
      {"NetworkMode", request.network ? "bridge" : "none"},
      // More CPUs than the host has is an error to the engine, and no limit in any case.
      {"NanoCpus", std::min(limits.cpu_millis.value_or(0), spec.host_cpus * 1000) * 1'000'000},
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
  return config;
}

}  // namespace

Json container_config(const Spec& spec) {
  const std::string uid = std::to_string(spec.uid);
  Json entry_point{base::kInitInContainer, std::string("connect=") + kSocketInContainer};
  if (spec.request.other_users) entry_point.push_back("user=" + uid);
  for (const std::string& option : launcher::init_options(spec.request)) entry_point.push_back(option);
  return {{"Image", spec.image.at("Id")},  // The one that was inspected, even if its tag has moved since.
          {"Entrypoint", entry_point},
          {"Cmd", Json::array()},
          {"Healthcheck", {{"Test", {"NONE"}}}},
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
    if (!asked.is_null() && member(inspected, "/HostConfig/" + key) != asked) refuse(key);
  }
  if (warnings.dump().find("discarded") != std::string::npos) refuse("a limit");
}

}  // namespace pinfold::docker
