#include "docker/engine_info.hpp"

#include <algorithm>

#include "base/files.hpp"

namespace pinfold::docker {
namespace {

std::string lacks_controller(const EngineInfo& info, const std::string& controller) {
  return "the Docker engine lacks the " + controller + " cgroup controller. " +
         (info.rootless
              ? "A rootless engine needs cgroup v2, and systemd to delegate that controller to the user"
              : "Enable it in the kernel");
}

bool host_has_swap() {
  // The first line holds the headings.
  return base::exists_at(AT_FDCWD, "/proc/swaps") &&
         base::split(base::read_file(AT_FDCWD, "/proc/swaps"), '\n').size() > 1;
}

/// What an engine does not mention it is taken to have. `check_applied` finds it out if that is wrong.
void read_limits(const Json& described, EngineInfo& info) {
  const auto lacks = [&](const char* pointer) { return member(described, pointer) == false; };
  info.limits_swap = !lacks("/SwapLimit");
  if (lacks("/CpuCfsQuota")) info.limits.cpus_unavailable = lacks_controller(info, "cpu");
  if (lacks("/PidsLimit")) info.limits.pids_unavailable = lacks_controller(info, "pids");
  if (lacks("/MemoryLimit")) {
    info.limits.memory_unavailable = lacks_controller(info, "memory");
  } else if (!info.limits_swap && host_has_swap()) {
    info.limits.memory_unavailable =
        "the host has swap, which the Docker engine cannot limit. Boot with swapaccount=1, or turn swap off";
  }
}

EngineInfo describe_docker(const Engine& engine) {
  const Json described = engine.call("GET", "/info").json("describe itself");
  const Json options = member(described, "/SecurityOptions");
  const auto has = [&options](const std::string& name) {
    return std::ranges::any_of(options, [&name](const Json& option) {
      return (option.get<std::string>() + ",").starts_with("name=" + name + ",");
    });
  };
  EngineInfo info{.rootless = has("rootless"),
                  .remaps_ids = has("userns"),
                  .selinux = has("selinux"),
                  .cpus = described.at("NCPU").get<std::uint64_t>()};
  read_limits(described, info);
  return info;
}

/// Podman's /info describes the host's v1 cgroups, whether or not it can use them. So its own call is used.
EngineInfo describe_podman(const Engine& engine) {
  const Json host = engine.call("GET", "/libpod/info").json("describe itself").at("host");
  EngineInfo info{.podman = true,
                  .rootless = member(host, "/security/rootless") == true,
                  .remaps_ids = true,  // Its settings can ask for that, and it does not say.
                  .selinux = member(host, "/security/selinuxEnabled") == true,
                  .cpus = host.at("cpus").get<std::uint64_t>(),
                  .only_runtime = host.value(Json::json_pointer("/ociRuntime/name"), "")};
  const bool version_2 = member(host, "/cgroupVersion") == "v2";
  if (!version_2 && !info.rootless) {
    read_limits(engine.call("GET", "/info").json("describe itself"), info);
    return info;
  }
  // Otherwise a rootless one accepts limits, shows them when it is inspected, and applies none.
  const bool has_cgroups = !info.rootless || (version_2 && member(host, "/cgroupManager") == "systemd");
  const Json controllers = member(host, "/cgroupControllers");
  const auto has = [&](const char* name) {
    return has_cgroups && std::find(controllers.begin(), controllers.end(), name) != controllers.end();
  };
  read_limits({{"CpuCfsQuota", has("cpu")}, {"MemoryLimit", has("memory")}, {"PidsLimit", has("pids")}},
              info);
  return info;
}

}  // namespace

EngineInfo describe(const Engine& engine) {
  return engine.is_podman() ? describe_podman(engine) : describe_docker(engine);
}

void check_usable(const EngineInfo& info, const Settings& settings) {
  if (::geteuid() == 0 && info.rootless)
    throw base::Failure(
        base::Cause::kHost,
        "the Docker engine is rootless, and cannot reach the files of a daemon that was started as root: "
        "start the daemon as the engine's user, or name root's engine with --docker-socket");
  if (!settings.runtime.empty() && info.only_runtime && *info.only_runtime != settings.runtime)
    throw base::Failure(base::Cause::kHost,
                        "Podman would run the container with '" + *info.only_runtime + "', not with '" +
                            settings.runtime +
                            "' as --docker-runtime says: set `runtime` in its containers.conf");
}

void check_dropped_limits(const EngineInfo& info, const launcher::Create& request,
                          const launcher::Grant& grant) {
  const auto check = [](const std::string& name, const std::optional<std::uint64_t>& limit,
                        const std::optional<std::uint64_t>& ceiling, const std::string& unavailable) {
    if (ceiling && !limit && unavailable.empty())
      throw base::Failure(base::Cause::kDenied, "the request has no limit on " + name +
                                                    ", which the Docker engine can now enforce");
  };
  check("cpus", request.limits.cpu_millis, grant.ceilings.cpu_millis, info.limits.cpus_unavailable);
  check("memory", request.limits.memory_bytes, grant.ceilings.memory_bytes, info.limits.memory_unavailable);
  check("pids", request.limits.pids, grant.ceilings.pids, info.limits.pids_unavailable);
}

}  // namespace pinfold::docker
