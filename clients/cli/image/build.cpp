#include "clients/cli/image/build.hpp"

#include <filesystem>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "clients/cli/image/build_cache.hpp"
#include "clients/cli/image/build_network.hpp"
#include "clients/cli/image/engine.hpp"
#include "clients/cli/image/registries.hpp"

namespace pinfold::image {
namespace {

constexpr std::size_t kMaxDockerfileBytes = 16 << 20;
constexpr const char* kIdsRemedy =
    "For other users, as apt needs, root must give you 65,536 ids with `usermod --add-subuids` and "
    "`--add-subgids`";

std::string choose_builder(const BuildOptions& options) {
  if (options.tool) return *options.tool;
  for (const char* name : {"buildah", "docker", "podman"}) {
    if (find_tool(name)) return name;
  }
  return "buildah";
}

std::string find_context(const std::string& path) {
  if (!std::filesystem::is_directory(path))
    throw Error(ErrorCode::kNotFound, "the build's context, " + path + ", is not a folder");
  return std::filesystem::canonical(path);
}

std::string find_dockerfile(const BuildOptions& options, const std::string& context) {
  const Words candidates = options.dockerfile ? Words{*options.dockerfile}
                                              : Words{context + "/Dockerfile", context + "/Containerfile"};
  for (const std::string& path : candidates) {
    if (std::filesystem::is_regular_file(path)) return std::filesystem::absolute(path);
  }
  throw Error(ErrorCode::kNotFound,
              "there is no file " + candidates.front() + ": name the Dockerfile with -f");
}

/// Crun refuses a host that has controllers in both versions of cgroups, and runc does not.
bool has_mixed_cgroups() {
  constexpr const char* kControllers = "/sys/fs/cgroup/unified/cgroup.controllers";
  return base::exists_at(AT_FDCWD, kControllers) && base::read_file(AT_FDCWD, kControllers).size() > 1;
}

/// Buildah's own choice is crun, even where that is missing or cannot work.
Words runtime_option() {
  if (base::environment_value("BUILDAH_RUNTIME") || (find_tool("crun") && !has_mixed_cgroups())) return {};
  const auto runc = find_tool("runc", true);
  return runc ? Words{"--runtime=" + *runc} : Words{};
}

/// The phrases are buildah's, and where they differ also Docker's.
std::string_view remedy_for(const ToolOutcome& failed) {
  if (failed.mentions({"insufficient UIDs or GIDs"})) return kIdsRemedy;
  if (failed.mentions({"connect to the Docker daemon"}))
    return "The Debian package buildah builds with no engine.";
  if (failed.mentions({"HTTP response to HTTPS client", "x509:"}))
    return "If you trust the network between you and this registry, pass --insecure.";
  if (failed.mentions(
          {"creating build container", "pull access denied", "failed to resolve source metadata"})) {
    return "FROM takes an image from a registry, and cannot see those in Pinfold's store. Check the name, "
           "and for a "
           "private image log in with `skopeo login` or `docker login`.";
  }
  if (failed.mentions({"slirp4netns", "plugin type=", "netavark"}))
    return "RUN steps could not get a network of their own. With --network host they share the host's.";
  if (failed.mentions({"error running container"})) {
    return "RUN steps need the Debian package runc, or crun unless the host has both versions of cgroups. "
           "Where "
           "neither can work, as in a container, --isolation chroot does, but it is no barrier to a hostile "
           "step.";
  }
  return {};
}

class Build {
 public:
  Build(const BuildOptions& options, Tools& tools, Progress& progress)
      : options_(options),
        tools_(tools),
        progress_(progress),
        network_(requested_network(options.network)),
        context_(find_context(options.context)),
        dockerfile_(find_dockerfile(options, context_)),
        builder_(choose_builder(options)),
        program_(need_tool(builder_, "building an image")) {}

  Archive run() {
    Archive archive = builder_ == "buildah" ? with_buildah() : with_engine();
    archive.source = fmt::format("{}: {}", builder_, dockerfile_);
    archive.notices = notices_;
    return archive;
  }

 private:
  Archive with_buildah() {
    BuildCache cache(program_, tools_);
    if (cache.has_one_id()) {
      warn(std::string("you have no ids in /etc/subuid, so RUN steps see every file as root's. ") +
           kIdsRemedy);
    }
    const std::string id = build_or_clear_up(cache);
    const std::string path = tools_.scratch().path() + "/built.tar";
    const auto show_size = [&] {
      std::error_code absent;
      if (const std::uintmax_t size = std::filesystem::file_size(path, absent); !absent)
        progress_.advance("export", size, std::nullopt);
    };
    // This transport leaves layers uncompressed, and they are about to be unpacked.
    const ToolOutcome pushed =
        tools_.run({.argv = cache.buildah() + Words{"push", "--quiet", id, "docker-archive:" + path},
                    .on_tick = show_size});
    if (!pushed.ok)
      throw pushed.error(ErrorCode::kCommandFailed, "buildah could not write out the image that it built");
    Archive archive;
    archive.add_whole(base::open_at(AT_FDCWD, path, O_RDONLY), path);
    return archive;
  }

  std::string build_or_clear_up(BuildCache& cache) {
    try {
      return build_with(cache.buildah(), buildah_options());
    } catch (const Interrupted&) {
      cache.remove_containers();
      throw;
    }
  }

  Archive with_engine() {
    const std::string id =
        build_with({program_}, builder_ == "podman" ? buildah_options() : docker_options());
    return save_from_engine(program_, id, tools_, progress_);
  }

  /// Returns the image's id. It gets no tag, so that all it leaves behind is the cache of its steps.
  std::string build_with(const Words& program, const Words& own_options) {
    const std::string id_file = tools_.scratch().path() + "/id";
    Words argv =
        program + Words{"build", "--force-rm", "--file=" + dockerfile_, "--iidfile=" + id_file} + own_options;
    for (const std::string& argument : options_.arguments) argv.push_back("--build-arg=" + argument);
    if (options_.target) argv.push_back("--target=" + *options_.target);
    if (options_.no_cache) argv.emplace_back("--no-cache");
    argv.push_back(context_);
    const ToolOutcome built = tools_.run(
        {.argv = argv, .on_line = [this](std::string_view line) { progress_.build_output(line); }});
    if (!built.ok) {
      const std::string_view remedy = remedy_for(built);
      throw built.error(ErrorCode::kCommandFailed, builder_ + " could not build " + dockerfile_,
                        remedy.empty() ? offline_notice_ : remedy);
    }
    const std::string id = base::read_file(AT_FDCWD, id_file);
    return id.substr(id.find(':') + 1, id.find('\n') - id.find(':') - 1);
  }

  /// Podman builds with buildah's code, and takes the same options.
  Words buildah_options() {
    const std::string text = base::read_all(base::open_at(AT_FDCWD, dockerfile_, O_RDONLY).get(), dockerfile_,
                                            kMaxDockerfileBytes);
    const std::string settings =
        registry_settings(fmt::format("{} {}", text, fmt::join(options_.arguments, " ")));
    tools_.set_variable("CONTAINERS_REGISTRIES_CONF", tools_.scratch().write("registries.conf", settings));
    // In the OCI format, SHELL would be ignored.
    Words words = Words{"--format=docker"} + isolation_options();
    // A step such as `apt-get update` succeeds with no network, and a later build must not reuse what it
    // made.
    words.emplace_back(offline_notice_.empty() ? "--layers" : "--layers=false");
    if (options_.pull) words.emplace_back("--pull-always");
    if (options_.insecure) words.emplace_back("--tls-verify=false");
    return words;
  }

  Words isolation_options() {
    if ((options_.isolation ? options_.isolation : base::environment_value("BUILDAH_ISOLATION")) ==
        "chroot") {
      if (network_.value_or("host") != "host")
        throw Error(ErrorCode::kInvalidRequest, "the isolation chroot always has the host's network");
      if (!options_.isolation) warn("RUN steps have only a chroot around them, as $BUILDAH_ISOLATION asks");
      return {"--isolation=chroot"};
    }
    // With `oci`, buildah would try to make root's bridge for an ordinary user too.
    const std::string isolation = ::geteuid() == 0 ? "oci" : "rootless";
    return Words{"--isolation=" + isolation, "--network=" + choose_network()} + runtime_option();
  }

  std::string choose_network() {
    if (network_ && network_ != "private") return *network_;
    const auto reason = prepare_private_network(tools_);
    if (!reason) return "private";
    if (network_)
      throw Error(ErrorCode::kCommandUnavailable, "RUN steps cannot have a private network, as " + *reason);
    offline_notice_ = "RUN steps have no network, as " + *reason +
                      ". If you trust them with the host's, and its loopback services, pass --network host "
                      "or set PINFOLD_BUILD_NETWORK=host";
    warn(offline_notice_);
    return "none";
  }

  [[nodiscard]] Words docker_options() const {
    if (options_.isolation || options_.insecure) {
      throw Error(
          ErrorCode::kInvalidRequest,
          "--isolation and --insecure are for buildah and podman: docker follows its engine's settings");
    }
    Words words;
    if (network_ && network_ != "private") words.push_back("--network=" + *network_);
    if (options_.pull) words.emplace_back("--pull");
    return words;
  }

  void warn(const std::string& message) {
    progress_.warn(message);
    notices_.push_back(message + ".");
  }

  const BuildOptions& options_;
  Tools& tools_;
  Progress& progress_;
  std::optional<std::string> network_;
  /// Says why the steps have no network, if that is not what was asked for.
  std::string offline_notice_;
  std::string context_;
  std::string dockerfile_;
  std::string builder_;
  std::string program_;
  Words notices_;
};

}  // namespace

Archive build(const BuildOptions& options, Tools& tools, Progress& progress) {
  return Build(options, tools, progress).run();
}

}  // namespace pinfold::image
