// The methods on snapshots, and what a fork takes from one.
#pragma once

#include "supervisor/calls/kept.hpp"

namespace pinfold::supervisor {

class SnapshotMethods {
 public:
  SnapshotMethods(Kept& kept, Registry& registry, Queue& queue, Log& log, const policy::Shared& policy,
                  std::uint64_t quota_bytes)
      : kept_(kept),
        registry_(registry),
        queue_(queue),
        log_(log),
        policy_(policy),
        quota_bytes_(quota_bytes) {}

  loop::Task<Json> snapshot(Call& call, protocol::SandboxSnapshotParams params);
  loop::Task<Json> restore(Call& call, protocol::SandboxRestoreParams params);
  loop::Task<Json> list(Call& call, protocol::Empty params);
  loop::Task<Json> erase(Call& call, protocol::SnapshotDeleteParams params);

 private:
  /// Throws unless the caller owns it, the policy allows it, and all its files are in layers.
  [[nodiscard]] std::shared_ptr<Sandbox> find_layered(const policy::Caller& caller,
                                                      const std::string& id) const;
  void check_room(std::uint32_t owner) const;

  Kept& kept_;
  Registry& registry_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
  std::uint64_t quota_bytes_;
};

/// `request`, with all that it leaves out as the snapshot's sandbox had it.
SandboxRequest fork_request(const Snapshot& snapshot, const SandboxRequest& request);
/// Throws unless a sandbox of this request and plan would show every file of the snapshot.
void check_fits(const Snapshot& snapshot, const SandboxRequest& request, const policy::Plan& plan,
                bool privileged);

}  // namespace pinfold::supervisor
