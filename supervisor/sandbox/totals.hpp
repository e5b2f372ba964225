// The policy's totals, for the host and for each caller. The kernel holds processor time and memory to them,
// by the launcher's cgroups. This does the rest: it keeps new sandboxes back, adds up the disk, and counts
// containers, whose cgroups are the engine's.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "policy/policy.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/counters.hpp"

namespace pinfold::supervisor {

struct Helpers;
class Sandbox;

class Totals {
 public:
  /// One caller's uid, or none for the whole host.
  using Scope = std::optional<std::uint32_t>;

  explicit Totals(Helpers& helpers) : helpers_(helpers) {}

  /// It counts for as long as the result is held, which must end before the sandbox does.
  [[nodiscard]] loop::Subscription count_in(Sandbox& sandbox);

  /// Before a new sandbox. If a total is used up, this waits while commands run that could give room back.
  /// Then it throws BUSY.
  loop::Task<void> await_room(std::uint32_t owner, loop::Cancellation& cancel);

  /// A sentence on the total of disk that `owner`'s layers are known to have passed. Empty if there is none.
  [[nodiscard]] std::string passed_disk(std::uint32_t owner) const;
  /// What `owner` can still write, as far as has been seen. If a total may have been passed, the sandboxes in
  /// doubt are measured.
  std::uint64_t check_disk(std::uint32_t owner);
  /// When to make a walk that nothing waits for. These take turns, as a thousand may be due at once.
  loop::Clock::time_point next_turn();

  loop::Task<TotalStatus> status_of(Scope scope);
  loop::Task<LiveUsage> usage_of(std::shared_ptr<Sandbox> sandbox);
  /// Those who have had a sandbox.
  [[nodiscard]] const std::set<std::uint32_t>& callers() const { return callers_; }

 private:
  struct Group {
    Counters counters;
    LiveUsage usage;
    loop::Clock::time_point read_at;
  };

  [[nodiscard]] const policy::Total& total_of(Scope scope) const;
  loop::Task<Counters> open(std::uint64_t ticket, launcher::OpenUsage request);
  loop::Task<void> open_group(Scope scope);
  /// From the group's last reading, if that is recent.
  LiveUsage read(Scope scope);
  /// A sentence on the total that leaves no room for a new sandbox in `scope`. Empty if there is none.
  std::string why_full(Scope scope);
  void watch_containers();
  void check_containers();

  Helpers& helpers_;
  std::map<Scope, Group> groups_;
  std::set<std::uint32_t> callers_;
  std::set<Sandbox*> sandboxes_;
  std::set<Sandbox*> containers_;
  loop::Timer containers_timer_;
  loop::Clock::time_point last_turn_;
  loop::Signal changed_;
};

}  // namespace pinfold::supervisor
