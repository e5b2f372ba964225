// The parts of `Launcher` that act on a sandbox after it has been built: claiming a spare, renewing covers,
// starting a helper inside, and the totals.
#include <sys/socket.h>

#include <csignal>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/guard_helper.hpp"
#include "isolation/launcher/launcher.hpp"
#include "isolation/launcher/network.hpp"
#include "isolation/launcher/root.hpp"

namespace pinfold::launcher {

using base::Cause;
using base::Failure;

void Launcher::open_guard(std::uint64_t ticket) {
  Sandbox* const spare = unclaimed_.contains(ticket) ? &sandboxes_.at(ticket) : nullptr;
  if (spare == nullptr || !spare->request.awaits_workspace || spare->to_guard)
    throw Failure(Cause::kInvalid, "there is no such spare to guard");
  Create request = spare->request;
  request.guard = true;
  auto [ours, theirs] = base::make_channel();
  start_helper(ticket, [&, source = theirs.get()](int channel) {
    return start_guard({shared_, request, spare->grant, spare->caller, 0, {}, channel, {}, {}, source});
  });
  spare->to_guard = std::move(ours);
}

std::string Launcher::try_survey(const Create& request, const Grant& grant, const base::Caller& caller) try {
  return surveyor_.survey(shared_, request, grant, caller);
} catch (const Failure&) {
  return "";
}

void Launcher::claim(std::uint64_t ticket, const Create& request) {
  Sandbox* const spare = unclaimed_.erase(ticket) > 0 ? &sandboxes_.at(ticket) : nullptr;
  if (spare == nullptr || spare->init == 0) throw Failure(Cause::kHost, "the spare is out of date");
  const base::Fd to_guard = std::move(spare->to_guard);
  const base::Fd to_changes = std::move(spare->to_changes);
  const std::vector<base::Fd> made_ahead = require_built(*spare);
  if (made_ahead.empty()) throw Failure(Cause::kHost, "the spare is out of date");
  const Grant& grant = find_grant(grants_, spare->caller, request);
  if (!fits_spare(spare->request, request)) throw Failure(Cause::kInvalid, "the spare is of another kind");

  const auto [ours, theirs] = base::make_channel();
  const Create built = std::exchange(spare->request, request);
  // An unreaped child's pid cannot have passed to another process.
  const base::Fd init = base::open_pidfd(spare->init);
  if (!init) throw Failure(Cause::kHost, "the spare was lost");
  mounters_.give(ticket,
                 {.request = request,
                  .grant = grant,
                  .caller = spare->caller,
                  .first_host_id = first_host_id(request, spare->id_block),
                  .work = SpareToFill{built.read_only_paths, surveyor_.has_unbindable_mounts()}},
                 {theirs.get(), init.get(), to_guard.get(), to_changes.get(),
                  made_ahead.size() > 1 ? made_ahead[1].get() : -1});
  // The rest is done while the mounter works.
  try {
    if (try_survey(built, grant, spare->caller) != spare->survey)
      throw Failure(Cause::kHost, "the spare is out of date");
    spare->cgroup.change(cgroup_limits(built), cgroup_limits(request));
    move_to_cores(*spare, request.limits, made_ahead[0]);
  } catch (const Failure&) {
    ::kill(spare->init, SIGKILL);
    throw;
  }
  reply({ticket, Created{}}, {ours.get()});
}

std::vector<base::Fd> Launcher::require_built(Sandbox& sandbox) {
  if (!sandbox.built) return {};
  base::check(::fcntl(sandbox.built.get(), F_SETFL, O_NONBLOCK), "fcntl");
  base::Packet word = base::receive_packet(sandbox.built.get());
  if (word.transfer != base::Transfer::kDone) throw Failure(Cause::kHost, "the sandbox has not been built");
  sandbox.built.reset();
  return std::move(word.fds);
}

void Launcher::move_to_cores(Sandbox& spare, const Limits& limits, const base::Fd& online) {
  const cores::List had = std::exchange(spare.cores, {});
  spare.cores = choose_cores(limits);
  // An interpreter that was started ahead may have threads on those that it had.
  if (spare.cores.size() == had.size()) spare.cores = had;
  if (spare.cores == had) return;
  cores::keep_to(spare.cores.empty() ? cores::own() : spare.cores, spare.init);
  base::check(::ftruncate(online.get(), 0), "empty the list of cores");
  base::write_all(online.get(), online_text(spare.cores), "the list of cores");
}

void Launcher::keep_container_mounts(Sandbox& sandbox, std::vector<base::Fd> fds) {
  if (sandbox.request.kind != Kind::kDocker || fds.size() != 1 || sandbox.container_mounts) return;
  sandbox.container_mounts = std::move(fds[0]);
  detach_folders(sandbox.mount_points);  // The container has its own copy now.
}

void Launcher::cover(std::uint64_t ticket, const Cover& request, std::vector<base::Fd> fds) {
  const auto found = sandboxes_.find(ticket);
  if (found == sandboxes_.end() || released_.contains(ticket) || found->second.request.kind == Kind::kNative)
    throw Failure(Cause::kInvalid, "there is no such sandbox to cover paths in");
  Sandbox& sandbox = found->second;
  const bool container = sandbox.request.kind == Kind::kDocker;
  require_built(sandbox);
  keep_container_mounts(sandbox, std::move(fds));
  note_renewals();
  // A fresh sandbox's masks have just been made or checked, unless the engine took its time.
  const bool may_be_stale = sandbox.request.lasting || container;
  std::string survey = may_be_stale ? try_survey(sandbox.request, sandbox.grant, sandbox.caller) : "";
  const bool stale = may_be_stale && (survey.empty() || survey != sandbox.survey);
  if (!stale && request.paths.empty() && !sandbox.request.staged()) return reply({ticket, UpToDate{}});

  // An unreaped child's pid cannot have passed to another process.
  const base::Fd init = container || sandbox.init == 0 ? base::Fd() : base::open_pidfd(sandbox.init);
  const base::Fd& mounts = container ? sandbox.container_mounts : init;
  if (!mounts) throw Failure(Cause::kHost, "the sandbox was lost");
  const auto [ours, theirs] = base::make_channel();
  // An earlier renewal is over, one way or the other, before `next_survey` stands for this one.
  mounters_.abandon(ticket);
  note_renewals();
  mounters_.give(ticket,
                 {sandbox.request, sandbox.grant, sandbox.caller,
                  first_host_id(sandbox.request, sandbox.id_block), request, stale},
                 {theirs.get(), mounts.get()});
  sandbox.next_survey = may_be_stale ? std::move(survey) : sandbox.survey;
  reply({ticket, Created{}}, {ours.get()});
}

void Launcher::start_inside(std::uint64_t ticket, pid_t (*start)(const Launch&, int),
                            std::vector<base::Fd> fds) {
  const auto found = sandboxes_.find(ticket);
  if (found == sandboxes_.end() || released_.contains(ticket) || found->second.request.kind == Kind::kNative)
    throw Failure(Cause::kInvalid, "there is no such sandbox");
  Sandbox& sandbox = found->second;
  const bool container = sandbox.request.kind == Kind::kDocker;
  // A spare must keep what came with the word that it is built, for its claim.
  if (char word = 0; !unclaimed_.contains(ticket)) {
    require_built(sandbox);
  } else if (start != start_redirect || ::recv(sandbox.built.get(), &word, 1, MSG_PEEK | MSG_DONTWAIT) != 1) {
    throw Failure(Cause::kInvalid, "the sandbox is a spare");
  }
  keep_container_mounts(sandbox, std::move(fds));
  const base::Fd init = container || sandbox.init == 0 ? base::Fd() : base::open_pidfd(sandbox.init);
  const base::Fd& inside = container ? sandbox.container_mounts : init;
  if (!inside) throw Failure(Cause::kHost, "the sandbox was lost");
  const uid_t first_id = first_host_id(sandbox.request, sandbox.id_block);
  start_helper(ticket, [&](int channel) {
    Launch launch{shared_, sandbox.request, sandbox.grant, sandbox.caller, first_id, {}, channel};
    launch.id_block = sandbox.id_block;
    return start(launch, inside.get());
  });
}

void Launcher::open_usage(std::uint64_t ticket, const OpenUsage& request) {
  std::string group = request.of == OpenUsage::Of::kHost ? "." : Cgroups::group_of(request.uid);
  if (request.of == OpenUsage::Of::kSandbox) {
    if (!sandboxes_.contains(request.sandbox)) throw Failure(Cause::kInvalid, "there is no such sandbox");
    group = sandboxes_.at(request.sandbox).cgroup.name();
  }
  const auto counters = cgroups_.open_usage(group);
  Created created;
  std::vector<int> fds;
  for (const auto& [counter, file] : counters) {
    created.counters.push_back(counter);
    fds.push_back(file.get());
  }
  reply({ticket, created}, fds);
}

void Launcher::use_totals(const Grant& grant) {
  const std::string totals = base::encode(grant.host_total) + base::encode(grant.caller_total);
  if (std::exchange(totals_, totals) == totals) return;
  for (const auto& [ticket, sandbox] : sandboxes_) sandbox.cgroup.unthrottle();
  cgroups_.set_totals(grant.host_total, grant.caller_total);
  for (const auto& [ticket, sandbox] : sandboxes_) {
    if (!released_.contains(ticket))
      sandbox.cgroup.change({}, {.cpu_millis = sandbox.request.limits.cpu_millis});
  }
}

void Launcher::note_renewals() {
  for (const std::uint64_t ticket : mounters_.collect()) {
    if (const auto found = sandboxes_.find(ticket); found != sandboxes_.end())
      found->second.survey = std::move(found->second.next_survey);
  }
}

}  // namespace pinfold::launcher
