// What outlasts a shared daemon: its lasting sandboxes and its snapshots. Each has a record beside its
// layers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "supervisor/calls/admission.hpp"

namespace pinfold::supervisor {

struct Snapshot {
  std::string id;
  std::string sandbox;
  double created_unix = 0;
  /// What a fork gets for all that it leaves out.
  std::shared_ptr<const SandboxRequest> request;
  Disk disk;
};

class Kept {
 public:
  /// Records are kept only by a daemon that is `shared`, and has layers.
  Kept(bool shared, Admission& admission, Registry& registry, Helpers& helpers, Log& log)
      : shared_(shared), admission_(admission), registry_(registry), helpers_(helpers), log_(log) {}

  /// Brings back what the last daemon left, with each sandbox stopped.
  loop::Task<void> load();
  /// Plans again those that no call has woken yet, after a reload of the policy.
  void reconsider();
  /// Before the daemon ends: closes the sandboxes that cannot come back, and stops and syncs the others.
  loop::Task<void> put_away();

  /// Has a new sandbox outlast the daemon, if its files can.
  loop::Task<void> keep(Sandbox& sandbox, const policy::Caller& caller);

  loop::Task<void> add(Snapshot snapshot);
  /// Throws NOT_FOUND.
  [[nodiscard]] const Snapshot& find(std::uint32_t owner, const std::string& id) const;
  /// The oldest is first.
  [[nodiscard]] std::vector<const Snapshot*> snapshots_of(std::uint32_t owner) const;
  void erase(const std::string& id);

 private:
  /// A sandbox from the last daemon, and what it takes to plan it.
  struct Resumed {
    std::weak_ptr<Sandbox> sandbox;
    policy::Caller caller;
    /// The limits that it had, of which only those that were missing matter.
    Limits had;
  };

  loop::Task<void> make_durable(const std::vector<std::shared_ptr<Sandbox>>& stopped);
  void resume(const std::string& id, const Json& record, Disk disk);
  [[nodiscard]] Sandbox::RecordWriter record_writer(const policy::Caller& caller, const Limits& had) const;
  /// With a refusal, the plan only describes it.
  std::pair<std::shared_ptr<const policy::Plan>, std::optional<Error>> plan_again(
      const Resumed& resumed, const SandboxRequest& request, const Disk& disk) const;

  bool shared_;
  Admission& admission_;
  Registry& registry_;
  Helpers& helpers_;
  Log& log_;
  std::map<std::string, Snapshot> snapshots_;
  std::vector<Resumed> resumed_;
  /// A record that could not be read may name any of these, so they stay.
  Stack unexplained_;
};

/// `request`, with what the policy chose that its files depend on.
std::shared_ptr<const SandboxRequest> pinned(SandboxRequest request, const policy::Plan& plan);

/// Adds a sandbox's own handle to the registry, and starts its idle timeout.
void enrol(Registry& registry, const std::shared_ptr<Sandbox>& sandbox);

}  // namespace pinfold::supervisor
