#include "isolation/launcher/launcher.hpp"

#include <sys/mount.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/filters.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/changes_helper.hpp"
#include "isolation/launcher/guard_helper.hpp"
#include "isolation/launcher/images_helper.hpp"
#include "isolation/launcher/meter_helper.hpp"
#include "isolation/launcher/network.hpp"
#include "isolation/launcher/recorder_helper.hpp"
#include "isolation/launcher/stored_images.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;

/// Children that we did not start are what a native command left when it killed its init.
void kill_strays(const std::set<pid_t>& own) {
  const std::string list = "/proc/thread-self/children";
  if (!base::exists_at(AT_FDCWD, list)) return;
  for (const std::string& child : base::split(base::read_file(AT_FDCWD, list), ' ')) {
    // An unreaped child's pid cannot have passed to another process.
    if (!own.contains(std::stoi(child))) ::kill(std::stoi(child), SIGKILL);
  }
}

base::Fd dead_end() {
  std::array<int, 2> ends{};
  base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  ::close(ends[1]);
  return base::Fd(ends[0]);
}

/// A rescue belongs to no one profile, so it hides what any of its caller's does.
Grant hiding_all(Grant grant, const Grants& grants, const base::Caller& caller) {
  for (const Grant& other : grants) {
    if (!other.callers.includes(caller)) continue;
    std::ranges::copy(other.hidden_paths, std::back_inserter(grant.hidden_paths));
    std::ranges::copy(other.hidden_patterns, std::back_inserter(grant.hidden_patterns));
  }
  return grant;
}

}  // namespace

uid_t Launcher::first_host_id(const Create& request, std::uint32_t id_block) {
  return base::kFirstOwnId + (request.kind == Kind::kDocker ? 0 : (1 + id_block) * kIdsPerBlock);
}

Limits Launcher::cgroup_limits(const Create& request) {
  return {request.limits.cpu_millis, request.limits.memory_bytes, request.cgroup_pids()};
}

std::pair<base::Fd, base::Fd> Launcher::channel_if(bool wanted) {
  return wanted ? base::make_channel() : std::pair<base::Fd, base::Fd>();
}

void Launcher::detach_folders(std::vector<std::string>& mount_points) {
  for (const std::string& path : std::exchange(mount_points, {})) {
    ::umount2(path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    ::rmdir(path.c_str());
  }
}

Launcher::Launcher(Setup setup, int supervisor, std::vector<base::Fd> programs)
    : setup_(std::move(setup)),
      supervisor_(supervisor),
      shared_{.privileged = ::geteuid() == 0,
              .uid = ::geteuid(),
              .gid = ::getegid(),
              .programs = std::move(programs),
              .filters = {filters::sandbox(), filters::without_writes(), filters::guard()},
              .setup = setup_,
              .host_mounts = base::open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY),
              .null = dead_end()},
      cgroups_(setup_.daemon_pids),
      // Two daemons on one host start far apart, and so seldom use a block at the same time.
      last_id_block_(static_cast<std::uint32_t>(::getpid()) * 613 % kSandboxBlocks),
      next_core_(static_cast<std::size_t>(::sched_getcpu())) {}

HostReport Launcher::report() const {
  HostReport report = cgroups_.report();
  report.filters = shared_.filters;
  report.disk_unavailable = probe_layers(shared_);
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
    if (const auto* asked = std::get_if<Claim>(&request.body)) return claim(request.ticket, asked->request);
    if (std::holds_alternative<OpenGuard>(request.body)) return open_guard(request.ticket);
    if (const auto* paths = std::get_if<Cover>(&request.body))
      return cover(request.ticket, *paths, std::move(packet.fds));
    if (std::holds_alternative<OpenLayers>(request.body)) return open_layers(request.ticket);
    if (std::holds_alternative<OpenMeter>(request.body)) return start_inside(request.ticket, start_meter);
    if (std::holds_alternative<OpenRecorder>(request.body))
      return start_inside(request.ticket, start_recorder);
    if (std::holds_alternative<Redirect>(request.body))
      return start_inside(request.ticket, start_redirect, std::move(packet.fds));
    if (const auto* usage = std::get_if<OpenUsage>(&request.body)) return open_usage(request.ticket, *usage);
    base::codec::require(!std::holds_alternative<DescribeEngine>(request.body));
    if (packet.fds.empty())
      throw Failure(Cause::kBusy, "no connection came along: the launcher is out of descriptors");
    if (packet.fds.size() != 1)
      throw Failure(Cause::kInvalid, "more than the client's connection came along");
    if (std::holds_alternative<Identify>(request.body)) return identify(request.ticket, packet.fds[0].get());
    if (auto* changes = std::get_if<OpenChanges>(&request.body))
      return open_changes(request.ticket, std::move(*changes), std::move(packet.fds[0]));
    if (const auto* wanted = std::get_if<FindImage>(&request.body))
      return find_image(request.ticket, *wanted, packet.fds[0].get());
    if (const auto* images = std::get_if<OpenImages>(&request.body))
      return open_images(request.ticket, *images, std::move(packet.fds[0]));
    create(request.ticket, std::get<Create>(request.body), std::move(packet.fds[0]));
  } catch (const std::exception&) {
    reply({request.ticket, base::current_fault()});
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
  Grant grant = find_grant(grants_, caller, request);
  if (request.rescue) grant = hiding_all(std::move(grant), grants_, caller);
  if (request.has_views()) check_room_for_helper();
  if (request.guard) {
    return start_helper(
        ticket, [&](int channel) { return start_guard({shared_, request, grant, caller, 0, {}, channel}); });
  }
  std::string survey = request.ahead || request.lasting ? try_survey(request, grant, caller) : "";
  if (request.ahead && survey.empty())
    throw Failure(Cause::kHost, "its paths cannot be checked without waiting");
  const bool container = request.kind == Kind::kDocker;
  if (container && (!shared_.privileged || setup_.run_dir.empty()))
    throw Failure(Cause::kHost, "the daemon has no run folder to attach a container's folders in");

  const Limits limits = container ? Limits{} : cgroup_limits(request);
  Sandbox sandbox{.id_block = free_id_block(),
                  .cgroup = cgroups_.create(ticket, caller.uid, limits),
                  .request = request,
                  .grant = grant,
                  .caller = caller,
                  .survey = std::move(survey)};
  if (container) {
    sandbox.mount_points = {scratch_mount(setup_.run_dir, caller.uid, grant, ticket),
                            workspace_mount(setup_.run_dir, caller.uid, grant, ticket)};
  }
  sandbox.cores = choose_cores(limits);
  CgroupAccess access = sandbox.cgroup.open(limits.pids && request.pid_reserve() > 0);
  std::ranges::copy(cgroups_.other_views(), std::back_inserter(access.views));
  const auto [ours, theirs] = base::make_channel();
  auto [views_out, views_in] = channel_if(request.has_views());
  auto [built_out, built_in] = channel_if(request.kind == Kind::kNamespace);
  const Launch launch{.shared = shared_,
                      .request = request,
                      .grant = grant,
                      .caller = caller,
                      .first_host_id = first_host_id(request, sandbox.id_block),
                      .cgroup = access,
                      .channel = theirs.get(),
                      .mount_points = sandbox.mount_points,
                      .cores = sandbox.cores,
                      .handover = views_out.get(),
                      .built = built_out.get()};
  if (request.ahead) fresh_layers_.provide(request, caller.uid);
  sandbox.init = start_child(launch);
  if (request.ahead) sandbox.to_changes = std::exchange(views_out, {});
  views_out.reset();
  built_out.reset();
  sandbox.built = std::move(built_in);
  sandboxes_.emplace(ticket, std::move(sandbox));
  if (request.ahead) unclaimed_.insert(ticket);

  Created created;
  std::vector<int> fds{ours.get()};
  for (const auto& [counter, fd] : access.counters) {
    created.counters.push_back(counter);
    fds.push_back(fd.get());
  }
  if (request.ahead) mounters_.prepare();
  reply_created(ticket, created, std::move(fds), views_in);
}

void Launcher::reply_created(std::uint64_t ticket, const Created& created, std::vector<int> fds,
                             const base::Fd& views) {
  if (!views) return reply({ticket, created}, fds);
  const Sandbox& sandbox = sandboxes_.at(ticket);
  const auto [ours, theirs] = base::make_channel();
  helpers_.insert(start_changes_helper({.shared = shared_,
                                        .request = sandbox.request,
                                        .grant = sandbox.grant,
                                        .caller = sandbox.caller,
                                        .first_host_id = first_host_id(sandbox.request, sandbox.id_block),
                                        .cgroup = {},
                                        .channel = theirs.get(),
                                        .handover = views.get()}));
  fds.push_back(ours.get());
  reply({ticket, created}, fds);
}

void Launcher::open_changes(std::uint64_t ticket, OpenChanges request, base::Fd connection) {
  const base::Caller caller = base::caller_of(connection.get(), setup_.socket_path, setup_.supervisor_uid);
  connection.reset();
  // It reaches the same folders as their guard would, and by the same right.
  if (request.place) request.place->guard = true;
  const Grant none;
  const Grant& grant = request.place ? find_grant(grants_, caller, *request.place) : none;
  const Create place = request.place.value_or(Create{});
  if (place.kind == Kind::kNative) throw Failure(Cause::kInvalid, "malformed request");
  start_helper(ticket, [&](int channel) {
    return start_changes_helper({shared_, place, grant, caller, 0, {}, channel});
  });
}

void Launcher::find_image(std::uint64_t ticket, const FindImage& request, int connection) {
  const base::Caller caller = base::caller_of(connection, setup_.socket_path, setup_.supervisor_uid);
  const Grant& grant = find_grant_for_images(grants_, caller, request.profile);
  for (const bool shared : {false, true}) {
    if (!shared && grant.add_images == base::AddImages::kNone) continue;
    if (const base::Fd record = lock_image(store_path(shared_, caller, shared), grant, request.name))
      return reply({ticket, FoundImage{true, shared}}, {record.get()});
  }
  reply({ticket, FoundImage{}});
}

void Launcher::open_images(std::uint64_t ticket, const OpenImages& request, base::Fd connection) {
  const base::Caller caller = base::caller_of(connection.get(), setup_.socket_path, setup_.supervisor_uid);
  connection.reset();
  const Grant& grant = request.saved ? find_grant(grants_, caller, *request.saved)
                                     : find_grant_for_images(grants_, caller, request.profile);
  const Create saved = request.saved.value_or(Create{});
  if (request.saved && (saved.kind != Kind::kNamespace || !saved.image || saved.own_layers.empty() ||
                        saved.guard || saved.rescue))
    throw Failure(Cause::kInvalid, "malformed request");
  start_helper(ticket, [&](int channel) {
    return start_images_helper({shared_, saved, grant, caller, 0, {}, channel}, request.shared);
  });
}

void Launcher::check_room_for_helper() const {
  if (helpers_.size() >= 5 * std::size_t{kSandboxBlocks})
    throw Failure(Cause::kBusy, "too many helpers exist");
}

void Launcher::start_helper(std::uint64_t ticket, const std::function<pid_t(int)>& start) {
  check_room_for_helper();
  const auto [ours, theirs] = base::make_channel();
  helpers_.insert(start(theirs.get()));
  reply({ticket, Created{}}, {ours.get()});
}

void Launcher::open_layers(std::uint64_t ticket) {
  // One that has been let go of may still be ending.
  constexpr std::size_t kMost = 8;
  if (layers_helpers_.size() >= kMost) throw Failure(Cause::kBusy, "the store of layers is busy");
  start_helper(ticket, [this](int channel) {
    return *layers_helpers_.insert(start_layers_helper(shared_, channel)).first;
  });
}

void Launcher::use(Grants grants) {
  unclaimed_.clear();
  grants_ = std::move(grants);
  if (!grants_.empty()) use_totals(grants_.front());
}

void Launcher::release(std::uint64_t ticket) {
  unclaimed_.erase(ticket);
  const auto found = sandboxes_.find(ticket);
  if (found == sandboxes_.end()) return reply({ticket, Released{}});
  if (found->second.init != 0) {
    ::kill(found->second.init, SIGKILL);
    found->second.cgroup.unthrottle();
  }
  found->second.to_guard.reset();
  found->second.to_changes.reset();
  mounters_.abandon(ticket);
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
    detach_folders(sandbox.mount_points);
    const Released released{sandbox.wait_status,
                            fresh_layers_.take_back(sandbox.request, sandbox.caller.uid)};
    sandboxes_.erase(ticket);
    reply({ticket, released});
    return true;
  });
  note_renewals();
  if (sandboxes_.empty()) mounters_.retire();
  if (unclaimed_.empty()) fresh_layers_.remove_all();
}

void Launcher::reap() {
  bool orphans_possible = false;
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    layers_helpers_.erase(child);
    if (helpers_.erase(child) > 0 || mounters_.on_reaped(child)) continue;
    const auto found =
        std::ranges::find_if(sandboxes_, [child](const auto& entry) { return entry.second.init == child; });
    if (found != sandboxes_.end()) {
      found->second.wait_status = status;
      found->second.init = 0;
    }
    orphans_possible = orphans_possible || found == sandboxes_.end() || status != 0;
  }
  strays_possible_ = strays_possible_ || orphans_possible;
  try {
    if (strays_possible_) kill_strays(own_children());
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

/// Those that the fewest other sandboxes have. Spares do not count, as they run nothing.
cores::List Launcher::choose_cores(const Limits& limits) {
  if (!limits.cpu_millis) return {};
  std::map<std::size_t, std::size_t> users;
  for (const auto& [ticket, sandbox] : sandboxes_) {
    if (released_.contains(ticket) || unclaimed_.contains(ticket)) continue;
    for (const std::size_t core : sandbox.cores) ++users[core];
  }
  cores::List chosen = cores::choose(cores::needed_for(*limits.cpu_millis), next_core_, std::move(users));
  if (!chosen.empty()) next_core_ = chosen.back() + 1;
  return chosen;
}

std::set<pid_t> Launcher::own_children() const {
  std::set<pid_t> pids = helpers_;
  for (const auto& [ticket, sandbox] : sandboxes_) {
    if (sandbox.init != 0) pids.insert(sandbox.init);
  }
  for (const pid_t mounter : mounters_.pids()) pids.insert(mounter);
  return pids;
}

}  // namespace pinfold::launcher
