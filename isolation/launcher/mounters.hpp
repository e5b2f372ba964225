// A mounter is a child of the launcher's that changes the mounts of a sandbox which is running: for a claim,
// or to renew its covers. It opens the caller's paths, which may hang, so each job under way has one to
// itself. Under root it then goes back to the host's mounts and takes another job, which saves a fork. After
// any failure it exits.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <variant>
#include <vector>

#include "isolation/launcher/child.hpp"
#include "isolation/launcher/claim.hpp"

namespace pinfold::launcher {

/// What has passed the launcher's checks. The members mean what they do in `Launch` and `Renewal`.
struct MountJob {
  Create request;
  Grant grant;
  base::Caller caller;
  std::uint32_t first_host_id = 0;
  std::variant<SpareToFill, Cover> work;
  bool stale = false;
};

/// The descriptors that go with a job. Any of the last three may be -1.
struct MountJobFiles {
  /// It gets `init::Ready` or `base::Fault`.
  int channel;
  /// A pidfd of the sandbox's init, or a container's mount namespace.
  int sandbox;
  int guard = -1;
  int handover = -1;
  int mount_users = -1;
};

class Mounters {
 public:
  explicit Mounters(const Shared& shared) : shared_(shared) {}

  /// Has one waiting, so that the next job needs no fork.
  void prepare();
  /// Returns at once. Whichever is still at work for that ticket is killed.
  void give(std::uint64_t ticket, const MountJob& job, const MountJobFiles& files);
  /// Kills the one that is at work for that ticket.
  void abandon(std::uint64_t ticket);
  /// The tickets whose jobs have succeeded since the last call.
  std::vector<std::uint64_t> collect();
  /// Lets those that have no job end.
  void retire();

  /// False if that child was no mounter.
  bool on_reaped(pid_t child);
  [[nodiscard]] std::vector<pid_t> pids() const;

 private:
  struct Mounter {
    pid_t pid = 0;
    /// It is closed once the mounter is to take no other job.
    base::Fd channel;
    std::optional<std::uint64_t> ticket{};

    [[nodiscard]] bool is_idle() const { return channel && !ticket; }
  };

  Mounter& find_or_start();
  void take_report(Mounter& mounter);

  const Shared& shared_;
  std::list<Mounter> mounters_;
  std::vector<std::uint64_t> succeeded_;
};

}  // namespace pinfold::launcher
