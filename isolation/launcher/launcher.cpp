#include "isolation/launcher/launcher.hpp"

#include <sys/mount.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/grants.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;

/// Children other than inits are what a native command left when it killed its init.
void kill_strays(const std::set<pid_t>& inits) {
  const std::string list = "/proc/thread-self/children";
  if (!base::exists_at(AT_FDCWD, list)) return;
  for (const std::string& child : base::split(base::read_file(AT_FDCWD, list), ' ')) {
    // An unreaped child's pid cannot have passed to another process.
    if (!inits.contains(std::stoi(child))) ::kill(std::stoi(child), SIGKILL);
  }
}

}  // namespace

Launcher::Launcher(Setup setup, int supervisor, base::Fd init_program)
    : setup_(std::move(setup)),
      supervisor_(supervisor),
      shared_{.privileged = ::geteuid() == 0,
              .uid = ::geteuid(),
              .gid = ::getegid(),
              .init_program = std::move(init_program),
              .filters = compile_filters(),
              .hidden_paths = setup_.hidden_paths,
              .image_dir = setup_.image_dir,
              .host_mounts = base::open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY)},
      cgroups_(setup_.daemon_pids),
      // Two daemons on one host start far apart, and so seldom use a block at the same time.
      last_id_block_(static_cast<std::uint32_t>(::getpid()) * 613 % kSandboxBlocks) {}

HostReport Launcher::report() const {
  HostReport report = cgroups_.report();
  report.filters = shared_.filters;
  return report;
}

void Launcher::answer_one() {
  base::Packet packet = base::receive_packet(supervisor_);
  if (packet.transfer != base::Transfer::kDone) {
    connected_ = false;
    return;
  }
  Request request;
  try {
    request = base::decode<Request>(packet.bytes);
    if (std::holds_alternative<Release>(request.body)) return release(request.ticket);
    if (std::holds_alternative<Claim>(request.body)) return claim(request.ticket);
    if (packet.fds.empty())
      throw Failure(Cause::kBusy, "no connection came along: the launcher is out of descriptors");
    if (packet.fds.size() != 1)
      throw Failure(Cause::kInvalid, "more than the client's connection came along");
    if (std::holds_alternative<Identify>(request.body)) return identify(request.ticket, packet.fds[0].get());
    create(request.ticket, std::get<Create>(request.body), std::move(packet.fds[0]));
  } catch (const Failure& failure) {
    reply({request.ticket, Refused{failure.cause(), failure.what()}});
  }
}

void Launcher::identify(std::uint64_t ticket, int connection) {
  base::Caller caller = base::caller_of(connection, setup_.socket_path, setup_.supervisor_uid);
  base::refuse_if_sandboxed(caller);
  try {
    caller.program = base::read_link(AT_FDCWD, "/proc/" + std::to_string(caller.pid) + "/exe");
  } catch (const Failure&) {
    caller.program.clear();  // It has exited, or is not dumpable.
  }
  reply({ticket, caller});
}

void Launcher::create(std::uint64_t ticket, const Create& request, base::Fd connection) {
  const base::Caller caller = base::caller_of(connection.get(), setup_.socket_path, setup_.supervisor_uid);
  connection.reset();
  if (sandboxes_.contains(ticket)) throw Failure(Cause::kInvalid, "the ticket is in use");
  const Grant& grant = find_grant(grants_, caller, request);
  std::string survey = request.ahead ? surveyor_.survey(shared_, request, grant, caller) : "";
  const bool container = request.kind == Kind::kDocker;
  if (container && (!shared_.privileged || !request.workspace || setup_.run_dir.empty())) {
    throw Failure(Cause::kInvalid, "there is no workspace to attach");
  }

  Sandbox sandbox{.id_block = free_id_block(),
                  .cgroup = cgroups_.create(ticket, container ? Limits{} : request.limits),
                  .mount_point = container ? workspace_mount(setup_.run_dir, caller.uid, grant, ticket) : ""};
  const CgroupAccess access = sandbox.cgroup.open();
  const auto [ours, theirs] = base::make_channel();
  sandbox.init = start_child(
      {.shared = shared_,
       .request = request,
       .grant = grant,
       .caller = caller,
       .first_host_id = base::kFirstOwnId + (container ? 0 : (1 + sandbox.id_block) * kIdsPerBlock),
       .cgroup = access,
       .channel = theirs.get(),
       .mount_point = sandbox.mount_point});
  sandboxes_.emplace(ticket, std::move(sandbox));
  if (request.ahead) unclaimed_.emplace(ticket, Unclaimed{request, grant, caller, std::move(survey)});

  Created created;
  std::vector<int> fds{ours.get()};
  for (const auto& [counter, fd] : access.counters) {
    created.counters.push_back(counter);
    fds.push_back(fd.get());
  }
  reply({ticket, created}, fds);
}

void Launcher::claim(std::uint64_t ticket) {
  const auto entry = unclaimed_.extract(ticket);
  const Unclaimed* const built = entry ? &entry.mapped() : nullptr;
  if (built == nullptr ||
      surveyor_.survey(shared_, built->request, built->grant, built->caller) != built->survey)
    throw Failure(Cause::kHost, "the sandbox is out of date");
  reply({ticket, Claimed{}});
}

void Launcher::use(Grants grants) {
  unclaimed_.clear();
  grants_ = std::move(grants);
}

void Launcher::release(std::uint64_t ticket) {
  unclaimed_.erase(ticket);
  const auto found = sandboxes_.find(ticket);
  if (found == sandboxes_.end()) return reply({ticket, Released{}});
  if (found->second.init != 0) {
    ::kill(found->second.init, SIGKILL);
    found->second.cgroup.unthrottle();
  }
  released_.insert(ticket);
}

void Launcher::release_all() {
  connected_ = false;
  for (const auto& [ticket, sandbox] : sandboxes_) release(ticket);
}

void Launcher::tidy() {
  reap();
  std::erase_if(released_, [&](std::uint64_t ticket) {
    Sandbox& sandbox = sandboxes_.at(ticket);
    if (sandbox.init != 0 || !sandbox.cgroup.destroy()) return false;
    if (!sandbox.mount_point.empty()) {
      ::umount2(sandbox.mount_point.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
      ::rmdir(sandbox.mount_point.c_str());
    }
    sandboxes_.erase(ticket);
    reply({ticket, Released{}});
    return true;
  });
}

void Launcher::reap() {
  bool orphans_possible = false;
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto found =
        std::ranges::find(sandboxes_, child, [](const auto& entry) { return entry.second.init; });
    if (found != sandboxes_.end()) found->second.init = 0;
    orphans_possible = orphans_possible || found == sandboxes_.end() || status != 0;
  }
  strays_possible_ = strays_possible_ || orphans_possible;
  try {
    if (strays_possible_) kill_strays(inits());
    strays_possible_ = false;
  } catch (const Failure&) {
    return;  // Out of descriptors. It is tried again shortly.
  }
}

void Launcher::reply(const Reply& message, const std::vector<int>& fds) {
  connected_ =
      connected_ && base::send_packet(supervisor_, base::encode(message), fds) == base::Transfer::kDone;
}

/// In rotation, so that a block rests as long as it can before another sandbox gets it.
std::uint32_t Launcher::free_id_block() {
  if (sandboxes_.size() >= kSandboxBlocks) throw Failure(Cause::kBusy, "too many sandboxes exist");
  do {
    last_id_block_ = (last_id_block_ + 1) % kSandboxBlocks;
  } while (std::ranges::any_of(sandboxes_,
                               [&](const auto& entry) { return entry.second.id_block == last_id_block_; }));
  return last_id_block_;
}

std::set<pid_t> Launcher::inits() const {
  std::set<pid_t> pids;
  for (const auto& [ticket, sandbox] : sandboxes_) {
    if (sandbox.init != 0) pids.insert(sandbox.init);
  }
  return pids;
}

}  // namespace pinfold::launcher
