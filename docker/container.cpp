#include "docker/container.hpp"

#include <sys/socket.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <thread>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/http_client.hpp"
#include "docker/tar.hpp"
#include "docker/worktrees.hpp"
#include "isolation/filters.hpp"
#include "isolation/grants.hpp"
#include "isolation/hidden_matches.hpp"
#include "isolation/private_paths.hpp"

namespace pinfold::docker {
namespace {

using base::Cause;
using base::check;
using base::Failure;

constexpr long kNotFound = 404;

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string name_prefix(const std::string& run_dir) { return "pinfold-" + last_name(run_dir) + "-"; }

Json inspect_image(const Engine& engine, const std::string& name) {
  const Response response = engine.call("GET", "/images/" + name + "/json");
  if (response.status == kNotFound) {
    throw Failure(Cause::kHost, "the Docker engine has no image " + name +
                                    ", and Pinfold never pulls one: run `docker pull " + name +
                                    "`, or `./dev image` for pinfold-base:local");
  }
  return response.json("inspect the image");
}

/// It is empty if there is no such file. The engine's archive of a link holds only the link.
std::string read_from_container(const Engine& engine, const std::string& container,
                                std::filesystem::path path) {
  constexpr int kMostLinks = 8;
  for (int links = 0; links <= kMostLinks; ++links) {
    const Response response =
        engine.call("GET", "/containers/" + container + "/archive?path=" + base::url_encoded(path));
    if (response.status == kNotFound) break;
    response.check("read " + base::printable(path.native()));
    const ArchiveEntry entry = first_entry_in(response.body);
    if (entry.link.empty()) return entry.content;
    path = (path.parent_path() / entry.link).lexically_normal();
  }
  return "";
}

/// An image never changes, and asking has the engine mount it, so the answers are kept.
std::string file_in_image(const Engine& engine, const std::string& container, const std::string& image,
                          const std::string& path) {
  constexpr std::size_t kMaxKept = 64;
  static std::mutex mutex;
  static std::map<std::string, std::string> kept;
  if (const std::scoped_lock lock(mutex); kept.contains(image + path)) return kept[image + path];
  std::string content = read_from_container(engine, container, path);
  const std::scoped_lock lock(mutex);
  if (kept.size() == kMaxKept) kept.clear();
  return kept[image + path] = std::move(content);
}

/// The host's sockets in a user's workspace, each from the slash that follows the workspace's own path.
std::vector<std::string> sockets_to_cover(const launcher::Create& request, const std::string& workspace) {
  std::vector<std::string> found;
  for (const std::string& path : launcher::sockets_in(request, {workspace, *request.workspace})) {
    std::error_code error;
    const std::string real = std::filesystem::canonical(path, error);
    const bool is_socket = !error && std::filesystem::is_socket(real, error);
    // Only a socket that is gone, or that this user cannot reach, needs no cover.
    if (error && std::ranges::count(std::array{ENOENT, ENOTDIR, ELOOP, EACCES}, error.value()) == 0)
      throw Failure(error.value(), "look at the host's socket", path);
    if (is_socket && base::is_within(real, workspace) &&
        std::ranges::count(found, real.substr(workspace.size())) == 0)
      found.push_back(real.substr(workspace.size()));
  }
  return found;
}

/// The engine refuses while it is removing the container itself, and Podman with another status. So: until it
/// is gone.
void remove_container(const Engine& engine, const std::string& name, std::uint64_t timeout_ms) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);
  for (;;) {
    const Response response = engine.call("DELETE", "/containers/" + name + "?force=true&v=true");
    if (response.status / 100 == 2 || response.status == kNotFound) return;
    if (std::chrono::steady_clock::now() > end) response.check("remove " + name);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

Container::Container(const Setup& setup, std::uint64_t ticket)
    : setup_(setup),
      ticket_(ticket),
      name_(name_prefix(setup.shared.run_dir) + std::to_string(ticket)),
      socket_(setup.shared.run_dir + "/socket-" + std::to_string(ticket)) {}

Container::~Container() {
  ::unlink(socket_.c_str());
  try {
    if (may_exist_) remove_container(Engine(setup_.settings), name_, setup_.settings.timeout_ms);
  } catch (const std::exception& error) {
    base::log_error(std::string("container ") + name_ + " may be left until the next start: " + error.what());
  }
}

base::Fd Container::start(const launcher::Create& request, const launcher::Grant& grant,
                          const base::Caller& caller, const EngineInfo& info) {
  const bool privileged = ::geteuid() == 0;
  if (setup_.shared.run_dir.empty())
    throw Failure(Cause::kHost,
                  "the daemon has no run folder: set PINFOLD_STATE_DIR to a folder that you can write");
  if (request.other_users && !privileged)
    throw Failure(Cause::kHost, "user needs a daemon that was started as root");
  check_usable(info, setup_.settings);
  check_dropped_limits(info, request, grant);
  const Engine engine(setup_.settings);
  Spec spec{.setup = setup_,
            .request = request,
            .grant = grant,
            .caller = caller,
            .engine = info,
            .socket = socket_,
            .image = inspect_image(engine, request.image.value())};
  // A container's ids are the host's. An ordinary one would let that user reach into it, so root uses one of
  // our own.
  spec.uid = spec.gid = base::kFirstOwnId + launcher::kSandboxId;
  if (!privileged) {
    spec.uid = info.rootless ? 0 : caller.uid;
    spec.gid = info.rootless ? 0 : caller.gid;
  }
  if (privileged) spec.scratch = launcher::scratch_mount(setup_.shared.run_dir, caller.uid, grant, ticket_);
  if (request.workspace) spec.workspace = workspace_source(spec);
  if (spec.workspace && !privileged) {
    spec.sockets = sockets_to_cover(request, *spec.workspace);
    if (!grant.read_only_workspace) spec.worktrees = worktrees_to_keep(*spec.workspace);
  }

  const base::Fd listener = listen();
  const Json config = container_config(spec);
  may_exist_ = true;
  const Json created =
      engine.call("POST", "/containers/create?name=" + name_, config.dump()).json("create the container");
  check_applied(config, member(created, "/Warnings"),
                engine.call("GET", "/containers/" + name_ + "/json").json("inspect the container"));
  add_user(engine, spec);
  InitWatch& watch = watch_.emplace(engine, name_);
  engine.call("POST", "/containers/" + name_ + "/start").check("start the container");
  watch.await_connection(listener.get(), std::chrono::milliseconds(setup_.settings.timeout_ms));
  base::Fd channel(check(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
  ::unlink(socket_.c_str());
  check_worktrees_kept(channel.get(), spec.worktrees);
  // Sent from here, so that a supervisor that is taken over cannot leave it out.
  base::send_packet(channel.get(), base::encode(init::Confine{filters::sandbox()}));
  return channel;
}

std::optional<std::int32_t> Container::await_wait_status() {
  return watch_ ? watch_->await_death().wait_status : std::nullopt;
}

std::string Container::workspace_source(const Spec& spec) const {
  // Under root the engine never gets the caller's path. The launcher has opened that with the caller's
  // rights, and attached it here.
  if (::geteuid() == 0)
    return launcher::workspace_mount(setup_.shared.run_dir, spec.caller.uid, spec.grant, ticket_);
  // A user's daemon has no rights but the caller's, and cannot mount, so it refuses what it cannot mask.
  try {
    const std::string& given = spec.request.workspace.value();
    const base::Fd folder(
        check(::open(given.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), "open the workspace", given));
    std::string real = base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(folder.get()));
    base::check_shareable(real);
    launcher::check_within_grant(spec.grant, real, true);
    if (spec.request.lasting) launcher::check_holds_no_key(spec.grant, real);
    std::vector<std::string> special = setup_.shared.hidden_paths;
    std::ranges::copy(launcher::anchored(spec.grant, spec.grant.hidden_paths, real),
                      std::back_inserter(special));
    std::ranges::copy(launcher::find_matches(launcher::patterns_for(spec.grant, real), real),
                      std::back_inserter(special));
    std::ranges::copy(launcher::credentials_in(spec.grant, spec.request, real), std::back_inserter(special));
    std::ranges::copy(launcher::start_up_files_in(spec.grant, spec.request, real),
                      std::back_inserter(special));
    if (!spec.grant.read_only_workspace) {
      for (const std::string& path : launcher::protected_around(spec.grant, real))
        special.push_back(base::is_within(path, real) ? path.substr(0, path.find('/', real.size() + 1))
                                                      : path);
    }
    for (const std::string& hidden : special) {
      if (base::is_within(real, hidden) || (base::is_within(hidden, real) && !base::is_absent(hidden))) {
        throw Failure(
            Cause::kDenied,
            "the workspace holds or is in " + hidden +
                ", which no sandbox may see or change, and a user's daemon cannot cover in a container");
      }
    }
    return real;
  } catch (const Failure& failure) {
    throw failure.blaming_caller();
  }
}

base::Fd Container::listen() const {
  base::Fd listener(check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  // By way of a descriptor, as the whole path may be too long for an address.
  const base::Fd folder = base::open_at(AT_FDCWD, setup_.shared.run_dir, O_PATH | O_DIRECTORY);
  const sockaddr_un address =
      base::socket_address("/proc/self/fd/" + std::to_string(folder.get()) + "/" + last_name(socket_));
  check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind", socket_);
  check(::listen(listener.get(), 1), "listen on", socket_);
  return listener;
}

/// In the container's own layer, not as a mount, so that `adduser` can replace the files.
void Container::add_user(const Engine& engine, const Spec& spec) const {
  if (spec.uid == 0) return;
  const auto with = [&](const std::string& path, const std::string& root, const std::string& line) {
    const std::string file = file_in_image(engine, name_, spec.image.at("Id"), path);
    return base::with_account(file.empty() ? root : file, line);
  };
  const std::string gid = std::to_string(spec.gid);
  const std::string archive = make_archive({
      {"etc/passwd", with("/etc/passwd", "root:x:0:0::/root:/bin/sh",
                          "sandbox:*:" + std::to_string(spec.uid) + ":" + gid + "::" + kHome + ":/bin/sh")},
      {"etc/group", with("/etc/group", "root:x:0:", "sandbox:x:" + gid + ":")},
  });
  engine.call("PUT", "/containers/" + name_ + "/archive?path=/", archive, "application/x-tar")
      .check("add the sandbox's user");
}

void remove_leftovers(const Setup& setup) {
  const Engine engine(setup.settings);
  const Json wanted{{"label", {std::string(kDaemonLabel) + "=" + setup.state_dir}}};
  for (const Json& container :
       engine.call("GET", "/containers/json?all=true&filters=" + base::url_encoded(wanted.dump()))
           .json("list containers")) {
    const Json& labels = container.at("Labels");
    const std::string instance = labels.value(kInstanceLabel, "");
    // By its name too, as an image that was committed from one of ours passes the labels on.
    if (labels.value(kDaemonLabel, "") == setup.state_dir && base::is_absent(instance) &&
        container.at("Names").at(0).get<std::string>().starts_with("/" + name_prefix(instance))) {
      remove_container(engine, container.at("Id"), setup.settings.timeout_ms);
    }
  }
}

}  // namespace pinfold::docker
