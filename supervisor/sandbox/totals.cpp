#include "supervisor/sandbox/totals.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "supervisor/sandbox/disk_notices.hpp"
#include "supervisor/sandbox/sandbox.hpp"

namespace pinfold::supervisor {
namespace {

/// From here on a new sandbox would more likely get a process killed than run.
constexpr double kFullMemoryShare = 0.9;
constexpr double kRoomWaitSeconds = 30;
/// A reading is used for this long. A command can fill a total in not much more.
constexpr double kReadingSeconds = 0.01;
constexpr double kLookAgainSeconds = 0.1;
constexpr double kContainersSeconds = 0.25;
constexpr auto kTurn = std::chrono::milliseconds(20);

bool is_in(const Sandbox& sandbox, Totals::Scope scope) { return !scope || sandbox.disk().owner == *scope; }

std::optional<std::uint64_t> bytes_of(const std::optional<policy::Amount>& amount) {
  return amount ? std::optional(static_cast<std::uint64_t>(amount->value)) : std::nullopt;
}

std::string used_of_total(Totals::Scope scope, std::string_view what, std::uint64_t used,
                          std::uint64_t total) {
  return fmt::format("{} sandboxes use {} of {}, and the policy's total for {} is {} (totals.{}.{})",
                     scope ? "your" : "all callers'", rough_size(used), what, scope ? "a caller" : "the host",
                     rough_size(total), scope ? "caller" : "host", what);
}

std::uint64_t memory_of(Sandbox& container) { return container.read_own_counters().memory_bytes.value_or(0); }

}  // namespace

loop::Subscription Totals::count_in(Sandbox& sandbox) {
  callers_.insert(sandbox.disk().owner);
  sandboxes_.insert(&sandbox);
  if (sandbox.plan()->traits().has_own_cgroups && containers_.insert(&sandbox).second &&
      containers_.size() == 1)
    watch_containers();
  return {&sandbox, [this](Sandbox* gone) {
            sandboxes_.erase(gone);
            containers_.erase(gone);
          }};
}

const policy::Total& Totals::total_of(Scope scope) const {
  static const policy::Total kNone;
  if (!helpers_.policy) return kNone;
  return scope ? helpers_.policy->totals.caller : helpers_.policy->totals.host;
}

loop::Task<Counters> Totals::open(std::uint64_t ticket, launcher::OpenUsage request) {
  std::optional<Counters> counters;
  const loop::Subscription asking = helpers_.launcher.ask(
      {ticket, request}, -1, [&](const launcher::Reply& reply, std::vector<base::Fd> fds) {
        counters.emplace();
        if (const auto* created = std::get_if<launcher::Created>(&reply.body))
          add_counters(*counters, created->counters, fds);
        changed_.notify();
      });
  co_await loop::until(changed_, [&counters] { return counters.has_value(); });
  co_return std::move(*counters);
}

/// A group exists from its first sandbox until the daemon ends.
loop::Task<void> Totals::open_group(Scope scope) {
  if (groups_.contains(scope) || (scope ? !callers_.contains(*scope) : callers_.empty())) co_return;
  using Of = launcher::OpenUsage::Of;
  const launcher::OpenUsage request{scope ? Of::kCaller : Of::kHost, scope.value_or(0)};
  Counters counters = co_await open(++helpers_.last_ticket, request);
  groups_.try_emplace(scope, Group{std::move(counters)});
}

LiveUsage Totals::read(Scope scope) {
  if (!groups_.contains(scope)) return {};
  Group& group = groups_.at(scope);
  if (loop::seconds_of(loop::Clock::now() - group.read_at) < kReadingSeconds) return group.usage;
  group.read_at = loop::Clock::now();
  group.usage = read_live(group.counters);
  for (Sandbox* container : containers_) {
    if (is_in(*container, scope))
      group.usage.memory_bytes = group.usage.memory_bytes.value_or(0) + memory_of(*container);
  }
  return group.usage;
}

std::string Totals::why_full(Scope scope) {
  const policy::Total& total = total_of(scope);
  if (const auto most = bytes_of(total.memory)) {
    const std::uint64_t used = read(scope).memory_bytes.value_or(0);
    if (static_cast<double>(used) >= kFullMemoryShare * static_cast<double>(*most))
      return used_of_total(scope, "memory", used, *most);
  }
  if (const auto most = bytes_of(total.disk)) {
    const std::uint64_t used = helpers_.layers.use_of(scope).known;
    if (used >= *most) return used_of_total(scope, "disk", used, *most);
  }
  return "";
}

loop::Task<void> Totals::await_room(std::uint32_t owner, loop::Cancellation& cancel) {
  const loop::Clock::time_point limit = loop::after(kRoomWaitSeconds);
  for (const Scope scope : std::array{Scope(owner), Scope()}) {
    if (total_of(scope).memory) co_await open_group(scope);
    const auto ends_by_itself = [scope](const Sandbox* other) {
      return !other->lasting() && is_in(*other, scope);
    };
    // What has just ended may still be in the last reading, so there is always one more.
    for (bool may_change = true; !cancel.requested();) {
      const std::string reason = why_full(scope);
      if (reason.empty()) break;
      if (!may_change || loop::Clock::now() >= limit) {
        throw Error(ErrorCode::kBusy, fmt::format("there is no room for another sandbox: {}. {}", reason,
                                                  scope ? "Stop or close one, or delete files or snapshots"
                                                        : "Try again later, or ask the operator"));
      }
      may_change = std::ranges::any_of(sandboxes_, ends_by_itself);
      co_await cancel.wait(changed_, [] { return false; }, kLookAgainSeconds);
    }
  }
}

std::string Totals::passed_disk(std::uint32_t owner) const {
  for (const Scope scope : {Scope(owner), Scope()}) {
    const auto most = bytes_of(total_of(scope).disk);
    const std::uint64_t used = most ? helpers_.layers.use_of(scope).known : 0;
    if (most && used > *most) return used_of_total(scope, "disk", used, *most);
  }
  return "";
}

std::uint64_t Totals::check_disk(std::uint32_t owner) {
  std::uint64_t room = UINT64_MAX;
  for (const Scope scope : {Scope(owner), Scope()}) {
    const auto most = bytes_of(total_of(scope).disk);
    if (!most) continue;
    const DiskUse use = helpers_.layers.use_of(scope);
    const std::uint64_t seen = use.known + use.doubt.seen;
    room = std::min(room, meter::rise(seen, *most));
    if (seen + use.doubt.hidden <= *most) continue;
    for (Sandbox* sandbox : sandboxes_) {
      if (is_in(*sandbox, scope) && sandbox->meter() != nullptr) sandbox->meter()->settle_doubt(seen > *most);
    }
  }
  return room;
}

loop::Clock::time_point Totals::next_turn() {
  last_turn_ = std::max<loop::Clock::time_point>(loop::Clock::now(), last_turn_ + kTurn);
  return last_turn_;
}

void Totals::watch_containers() {
  containers_timer_.at(loop::after(kContainersSeconds), [this] { check_containers(); });
}

/// No cgroup of the daemon's holds a container, so past a total of memory the largest is ended from here.
void Totals::check_containers() {
  std::map<Scope, Sandbox*> largest;
  std::map<Sandbox*, std::uint64_t> bytes;
  for (Sandbox* container : containers_) {
    // Ending one that has no processes would give nothing back.
    if (container->state() != Sandbox::State::kRunning) continue;
    bytes[container] = memory_of(*container);
    for (const Scope scope : {Scope(container->disk().owner), Scope()}) {
      Sandbox*& entry = largest[scope];
      if (entry == nullptr || bytes[entry] < bytes[container]) entry = container;
    }
  }
  if (!containers_.empty()) watch_containers();
  for (const auto& [scope, container] : largest) {
    const auto most = bytes_of(total_of(scope).memory);
    if (most && !groups_.contains(scope)) loop::spawn(open_group(scope));
    const std::uint64_t used = most ? read(scope).memory_bytes.value_or(0) : 0;
    // It is ended only if that gives back enough, and so not for what other sandboxes hold.
    if (!most || used <= *most || bytes[container] < std::min(used - *most, *most / 100)) continue;
    return container->end_work(
        fmt::format("The container was ended, as {}.", used_of_total(scope, "memory", used, *most)));
  }
}

loop::Task<TotalStatus> Totals::status_of(Scope scope) {
  co_await open_group(scope);
  const policy::Total& total = total_of(scope);
  TotalStatus status{.caller_uid = scope,
                     .usage = read(scope),
                     .max_cpus = total.cpus ? std::optional(total.cpus->value) : std::nullopt,
                     .max_memory_bytes = bytes_of(total.memory),
                     .max_disk_bytes = bytes_of(total.disk)};
  if (groups_.contains(scope)) status.usage.cpu_seconds = read_live(groups_.at(scope).counters).cpu_seconds;
  status.usage.disk_bytes = helpers_.layers.use_of(scope).known;
  co_return status;
}

loop::Task<LiveUsage> Totals::usage_of(std::shared_ptr<Sandbox> sandbox) {
  LiveUsage usage;
  if (containers_.contains(sandbox.get())) {
    usage = sandbox->read_own_counters();
  } else if (sandboxes_.contains(sandbox.get())) {
    // Under the sandbox's own ticket, the answer could be taken for that to its release.
    const launcher::OpenUsage request{.sandbox = sandbox->backing().ticket()};
    const Counters counters = co_await open(++helpers_.last_ticket, request);
    usage = read_live(counters);
  }
  // It is measured for the next reading, as a walk may be long.
  if (sandboxes_.contains(sandbox.get()) && sandbox->meter() != nullptr) sandbox->meter()->settle_doubt(true);
  for (const auto& layer : sandbox->disk().all())
    usage.disk_bytes = usage.disk_bytes.value_or(0) + layer->known_bytes();
  co_return usage;
}

}  // namespace pinfold::supervisor
