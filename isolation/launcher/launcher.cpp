#include "isolation/launcher/launcher.hpp"

#include <sys/wait.h>

#include <algorithm>

#include "base/bounds.hpp"
#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;

bool within(const std::optional<std::uint64_t>& limit, const std::optional<std::uint64_t>& ceiling) {
  return !ceiling || (limit && *limit <= *ceiling);
}

bool permits(const Grant& grant, const Caller& caller, const Create& request) {
  return grant.uid == caller.uid && (request.native ? grant.native_backend : grant.namespace_backend) &&
         (grant.host_network || !request.host_network) &&
         within(request.limits.cpu_millis, grant.ceilings.cpu_millis) &&
         within(request.limits.memory_bytes, grant.ceilings.memory_bytes) &&
         within(request.limits.pids, grant.ceilings.pids);
}

bool well_formed(const Create& request) {
  const Limits& limits = request.limits;
  const auto absolute = [](const std::string& path) { return path.starts_with('/'); };
  return (!limits.cpu_millis || base::kCpus.holds(static_cast<double>(*limits.cpu_millis) / 1000)) &&
         (!limits.memory_bytes || base::kMemoryBytes.holds(*limits.memory_bytes)) &&
         (!limits.pids || base::kPids.holds(*limits.pids)) && absolute(request.workspace.value_or("/")) &&
         request.read_only_paths.size() <= base::kMaxReadOnlyPaths &&
         std::ranges::all_of(request.read_only_paths, absolute) &&
         (request.native ? request.host_network && request.read_only_paths.empty()
                         : base::kScratchBytes.holds(request.scratch_bytes));
}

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
              .hidden_paths = setup_.hidden_paths},
      cgroups_(setup_.daemon_pids),
      // Two daemons on one host start far apart, and so seldom use a block at the same time.
      last_id_block_(static_cast<std::uint32_t>(::getpid()) * 613 % kSandboxBlocks) {}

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
    if (packet.fds.size() != 1) throw Failure(Cause::kInvalid, "the client's connection did not come along");
    if (std::holds_alternative<Identify>(request.body)) return identify(request.ticket, packet.fds[0].get());
    create(request.ticket, std::get<Create>(request.body), std::move(packet.fds[0]));
  } catch (const Failure& failure) {
    reply({request.ticket, Refused{failure.cause(), failure.what()}});
  }
}

void Launcher::identify(std::uint64_t ticket, int connection) {
  const Caller caller = caller_of(connection, setup_.socket_path);
  refuse_if_sandboxed(caller);
  reply({ticket, Identity{caller.uid, caller.gid, caller.pid}});
}

void Launcher::create(std::uint64_t ticket, const Create& request, base::Fd connection) {
  const Caller caller = caller_of(connection.get(), setup_.socket_path);
  connection.reset();
  if (sandboxes_.contains(ticket) || !well_formed(request))
    throw Failure(Cause::kInvalid, "malformed request");
  if ((!shared_.privileged && caller.uid != ::geteuid()) ||
      std::ranges::none_of(setup_.grants,
                           [&](const Grant& grant) { return permits(grant, caller, request); })) {
    throw Failure(Cause::kDenied,
                  "the request is beyond what the policy gives uid " + std::to_string(caller.uid));
  }

  Sandbox sandbox{.id_block = free_id_block(), .cgroup = cgroups_.create(ticket, request.limits)};
  const CgroupAccess access = sandbox.cgroup.open();
  const auto [ours, theirs] = base::make_channel();
  sandbox.init = start_child({.shared = shared_,
                              .request = request,
                              .caller = caller,
                              .first_host_id = kFirstOwnId + ((1 + sandbox.id_block) * kIdsPerBlock),
                              .cgroup = access,
                              .channel = theirs.get()});
  sandboxes_.emplace(ticket, std::move(sandbox));

  Created created;
  std::vector<int> fds{ours.get()};
  for (const auto& [counter, fd] : access.counters) {
    created.counters.push_back(counter);
    fds.push_back(fd.get());
  }
  reply({ticket, created}, fds);
}

void Launcher::release(std::uint64_t ticket) {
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
  if (orphans_possible) kill_strays(inits());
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
