#include "isolation/launcher/mounters.hpp"

#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/launcher/renewal.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

constexpr long kMostIdle = 4;

/// It goes with the job's descriptors. The job itself is in a memfd, as it may be larger than a packet.
struct Envelope {
  bool has_guard = false;
  bool has_handover = false;
  bool has_mount_users = false;
};

init::Ready carry_out(const Shared& shared, const base::Packet& packet) {
  const auto envelope = base::decode<Envelope>(packet.bytes);
  std::size_t taken = 1;
  const auto next = [&](bool sent) { return sent ? packet.fds.at(taken++).get() : -1; };
  const auto job = base::decode<MountJob>(base::read_all(next(true), "a mounter's job"));
  const int sandbox = next(true);
  const int guard = next(envelope.has_guard);
  const CgroupAccess no_cgroup;
  const Launch launch{.shared = shared,
                      .request = job.request,
                      .grant = job.grant,
                      .caller = job.caller,
                      .first_host_id = job.first_host_id,
                      .cgroup = no_cgroup,
                      .channel = -1,
                      .handover = next(envelope.has_handover),
                      .mount_users = next(envelope.has_mount_users)};
  if (const auto* spare = std::get_if<SpareToFill>(&job.work))
    return fill_spare(launch, *spare, sandbox, guard);
  renew_covers(launch, {sandbox, job.stale, std::get<Cover>(job.work)});
  return {};
}

/// Returns whether the job succeeded. The launcher is told first, so that it finds the mounter idle when the
/// supervisor asks for the next step.
bool serve_one(const Shared& shared, const base::Packet& packet) {
  const int supervisor = packet.fds.at(0).get();
  try {
    const init::Ready ready = carry_out(shared, packet);
    base::send_packet(STDIN_FILENO, "+");
    base::send_packet(supervisor, base::encode(init::Event(ready)));
    return true;
  } catch (const std::exception&) {
    base::send_packet(supervisor, base::encode(init::Event(base::current_fault())));
    return false;
  }
}

/// It never unwinds into the launcher, whose destructors would destroy other sandboxes' cgroups.
[[noreturn]] void serve_jobs(const Shared& shared, int launcher) noexcept try {
  check(::setsid(), "setsid");
  check(::prctl(PR_SET_NAME, "pinfold-mounter"), "prctl");
  ::umask(022);
  check(::dup2(launcher, STDIN_FILENO), "dup2");
  close_all_but({shared.programs[kInit].get(), shared.host_mounts.get()});
  for (;;) {
    const base::Packet packet = base::receive_packet(STDIN_FILENO);
    if (packet.transfer != base::Transfer::kDone) ::_exit(0);
    // There is no way back from a sandbox's user namespace.
    if (!serve_one(shared, packet) || !shared.privileged) ::_exit(0);
    check(::setns(shared.host_mounts.get(), CLONE_NEWNS), "return to the host's mounts");
    check(::setgroups(0, nullptr), "setgroups");
  }
} catch (const std::exception&) {
  ::_exit(1);
}

}  // namespace

void Mounters::prepare() { find_or_start(); }

Mounters::Mounter& Mounters::find_or_start() {
  for (Mounter& mounter : mounters_) take_report(mounter);
  const auto idle = std::ranges::find_if(mounters_, &Mounter::is_idle);
  if (idle != mounters_.end()) return *idle;
  auto [ours, theirs] = base::make_channel();
  check(::fcntl(ours.get(), F_SETFL, O_NONBLOCK), "fcntl");
  const pid_t pid = check(::fork(), "fork");
  if (pid == 0) serve_jobs(shared_, theirs.get());
  return mounters_.emplace_back(Mounter{pid, std::move(ours)});
}

void Mounters::give(std::uint64_t ticket, const MountJob& job, const MountJobFiles& files) {
  abandon(ticket);
  const base::Fd encoded = base::memory_file(base::encode(job));
  std::vector<int> fds{files.channel, encoded.get(),  files.sandbox,
                       files.guard,   files.handover, files.mount_users};
  std::erase(fds, -1);
  const std::string envelope =
      base::encode(Envelope{files.guard >= 0, files.handover >= 0, files.mount_users >= 0});
  // An idle one may have been killed. A new one is then started, and its channel cannot be closed yet.
  for (long tries = 0; tries <= kMostIdle; ++tries) {
    Mounter& mounter = find_or_start();
    if (base::send_packet(mounter.channel.get(), envelope, fds) == base::Transfer::kDone) {
      mounter.ticket = ticket;
      return;
    }
    mounter.channel.reset();
  }
  throw base::Failure(base::Cause::kHost, "no process could be started to change the sandbox's mounts");
}

void Mounters::take_report(Mounter& mounter) {
  if (!mounter.ticket || !mounter.channel) return;
  const base::Transfer report = base::receive_packet(mounter.channel.get()).transfer;
  if (report == base::Transfer::kWouldBlock) return;
  if (report == base::Transfer::kDone) succeeded_.push_back(*mounter.ticket);
  if (report != base::Transfer::kDone || !shared_.privileged ||
      std::ranges::count_if(mounters_, &Mounter::is_idle) >= kMostIdle)
    mounter.channel.reset();
  mounter.ticket.reset();
}

void Mounters::abandon(std::uint64_t ticket) {
  for (Mounter& mounter : mounters_) {
    if (mounter.ticket == ticket) take_report(mounter);
    if (mounter.ticket != ticket) continue;
    ::kill(mounter.pid, SIGKILL);  // An unreaped child's pid cannot have passed to another process.
    mounter.channel.reset();
    mounter.ticket.reset();
  }
}

std::vector<std::uint64_t> Mounters::collect() {
  for (Mounter& mounter : mounters_) take_report(mounter);
  return std::exchange(succeeded_, {});
}

void Mounters::retire() {
  for (Mounter& mounter : mounters_) {
    if (mounter.is_idle()) mounter.channel.reset();
  }
}

bool Mounters::on_reaped(pid_t child) {
  const auto found = std::ranges::find(mounters_, child, &Mounter::pid);
  if (found == mounters_.end()) return false;
  take_report(*found);
  mounters_.erase(found);
  return true;
}

std::vector<pid_t> Mounters::pids() const {
  std::vector<pid_t> pids;
  std::ranges::transform(mounters_, std::back_inserter(pids), &Mounter::pid);
  return pids;
}

}  // namespace pinfold::launcher
