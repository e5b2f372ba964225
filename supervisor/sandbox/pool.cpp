#include "supervisor/sandbox/pool.hpp"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "base/codec.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMostKinds = 256;
constexpr std::size_t kLongestKey = 64 << 10;
/// An interpreter takes many times the memory of an empty sandbox.
constexpr std::size_t kMostInterpretersOfAKind = 8;
/// More at once would make a claim wait in the launcher's queue.
constexpr long kMostBuilding = 2;

// Destroying and refilling wait a moment after a result, as the kernel would otherwise run the launcher in
// the place of the client, who has yet to read it. While a command runs, or many do, they wait for a lull, so
// that a burst has the processors to itself.
constexpr double kAfterResultSeconds = 0.002;
constexpr double kLullSeconds = 0.02;
constexpr double kLongestDelaySeconds = 0.25;
constexpr std::size_t kLeasesOfABurst = 4;

/// The plan for a spare. Of the host's folders it has only those that every request of the profile has, where
/// an interpreter may lie.
std::shared_ptr<const policy::Plan> pattern_of(const policy::Plan& plan) {
  auto pattern = std::make_shared<policy::Plan>();
  static_cast<policy::Choices&>(*pattern) = plan;
  pattern->request.permit = plan.request.permit;
  pattern->request.user = plan.request.user;
  pattern->request.read_only_paths = plan.profile->read_only_paths;
  return pattern;
}

std::optional<std::uint64_t> allocation_cap(const policy::Plan& plan) {
  return plan.scratch_on_disk() || plan.staged() ? plan.limits.disk_bytes : std::nullopt;
}

}  // namespace

Pool::Pool(Helpers& helpers, Log& log, const Bounds& bounds)
    : helpers_(helpers), log_(log), most_(bounds.stock), expiry_(bounds.stock_expiry_ms) {}

loop::Task<std::unique_ptr<Lease>> Pool::lease(const Order& order, loop::Cancellation& cancel) {
  std::string kind = kind_of_order(order);
  std::shared_ptr<Sandbox> spare = take(kind, order);
  if (!spare && order.warmup) {
    // No interpreter waits for it, but the sandbox need not be built as well.
    const Order plain{order.plan, order.caller, order.connection};
    kind = kind_of_order(plain);
    spare = take(kind, plain);
  }
  if (spare) {
    auto lease = lend(std::move(spare), true, cancel);
    Sandbox& sandbox = lease->sandbox();
    co_await sandbox.await_built(cancel);
    if (!cancel.requested() && !sandbox.backing().spoilt()) {
      sandbox.begin_claim(order.plan);
      co_await sandbox.await_built(cancel);
    }
    lease->from_stock = !cancel.requested();
    if (cancel.requested() || !sandbox.backing().spoilt()) co_return lease;
    // The others of its kind were built in the same way, and so are of no use either.
    const auto shelf = shelves_.find(kind);
    if (shelf != shelves_.end() && !sandbox.backing().refused_folders()) {
      shelf->second.spares.clear();
      shelf->second.wanted = 0;
    }
  }
  std::shared_ptr<Sandbox> sandbox = make(order.plan, order.caller.uid);
  sandbox->begin_build(order.connection());
  auto lease = lend(std::move(sandbox), !kind.empty(), cancel);
  co_await lease->sandbox().await_built(cancel);
  co_return lease;
}

std::string Pool::kind_of_order(const Order& order) const {
  const policy::Plan& plan = *order.plan;
  if (most_ == 0 || !plan.traits().has_stock || plan.policy != policy_) return "";
  const launcher::Create request = create_message(plan);
  if (!request.workspace && request.shares_folders()) return "";
  const policy::Caller& caller = order.caller;
  std::string kind =
      base::encode(request.fixed_part()) + base::encode(plan.scratch_on_disk()) +
      base::encode(plan.staged()) + base::encode(plan.network) + base::encode(plan.effective_writes()) +
      base::encode(policy::Caller{.uid = caller.uid, .gid = caller.gid, .groups = caller.groups});
  if (order.warmup) kind += base::encode(allocation_cap(plan)) + order.warmup->key;
  return kind.size() <= kLongestKey ? kind : "";
}

std::shared_ptr<Sandbox> Pool::take(const std::string& kind, const Order& order) {
  if (kind.empty()) return nullptr;
  if (shelves_.size() == kMostKinds && !shelves_.contains(kind))
    shelves_.erase(
        std::ranges::min_element(shelves_, {}, [](const auto& entry) { return entry.second.used; }));
  const auto [entry, is_new] = shelves_.try_emplace(kind);
  Shelf& shelf = entry->second;
  shelf.used = loop::Clock::now();
  if (is_new && shelves_.size() == 1) timer_.at(shelf.used + expiry_, [this] { expire(); });
  // Nothing is stocked at first sight, as a private daemon often serves only one request.
  if (is_new) return nullptr;
  if (!shelf.pattern) {
    shelf.pattern = pattern_of(*order.plan);
    shelf.owner = order.caller.uid;
    shelf.awaits_workspace = order.plan->request.workspace.has_value();
    shelf.awaits_staging = order.plan->staged();
    shelf.disk_bytes = allocation_cap(*order.plan);
    shelf.warmup = order.warmup;
  }
  if (shelf.spares.empty() || shelf.spares.front().sandbox->backing().building())
    shelf.wanted = std::min({shelf.wanted + 1, most_, shelf.warmup ? kMostInterpretersOfAKind : most_});
  if (order.connection() >= 0) shelf.connection = base::Fd(::fcntl(order.connection(), F_DUPFD_CLOEXEC, 0));
  if (shelf.spares.empty()) return nullptr;
  std::shared_ptr<Sandbox> spare = std::move(shelf.spares.front().sandbox);
  shelf.spares.pop_front();
  return spare;
}

std::unique_ptr<Lease> Pool::lend(std::shared_ptr<Sandbox> sandbox, bool is_stocked,
                                  loop::Cancellation& cancel) {
  auto lease = std::make_unique<Lease>(std::move(sandbox), cancel);
  if (!is_stocked) return lease;
  ++lent_;
  plan_upkeep(kLongestDelaySeconds);
  lease->give_back = [this](std::shared_ptr<Sandbox> used) {
    retired_.push_back(std::move(used));
    plan_upkeep(--lent_ < kLeasesOfABurst ? kAfterResultSeconds : kLongestDelaySeconds);
  };
  return lease;
}

void Pool::plan_upkeep(double within_seconds) {
  upkeep_due_ = std::min(upkeep_due_.value_or(loop::Clock::time_point::max()), loop::after(within_seconds));
  upkeep_.at(std::min(*upkeep_due_, loop::after(kLullSeconds)), [this] {
    upkeep_due_.reset();
    // In this order the launcher is never without a sandbox, and so keeps its mounter.
    for (auto& [kind, shelf] : shelves_) refill(shelf);
    retired_.clear();
  });
}

void Pool::refill(Shelf& shelf) {
  const auto is_building = [](const Spare& spare) { return spare.sandbox->backing().building(); };
  while (shelf.connection && std::ranges::count_if(shelf.spares, is_building) < kMostBuilding) {
    if (shelf.spares.size() < shelf.wanted && make_room(shelf)) {
      shelf.spares.push_back(build_ahead(shelf));
    } else {
      shelf.connection.reset();
    }
  }
  if (shelf.spares.size() >= shelf.wanted) shelf.connection.reset();
}

std::shared_ptr<Sandbox> Pool::make(std::shared_ptr<const policy::Plan> plan, std::uint32_t owner) {
  return std::make_shared<Sandbox>(helpers_, log_, "", std::move(plan), Disk{.owner = owner});
}

Pool::Spare Pool::build_ahead(const Shelf& shelf) {
  Spare spare{make(shelf.pattern, shelf.owner)};
  spare.sandbox->begin_build_ahead(shelf.connection.get(), shelf.awaits_workspace, shelf.awaits_staging);
  spare.until_built = spare.sandbox->changed.subscribe([this, &sandbox = *spare.sandbox, &shelf] {
    Backing& backing = sandbox.backing();
    if (sandbox.residents || sandbox.baseline || backing.building()) return;
    if (shelf.connection && !upkeep_due_) plan_upkeep(0);
    if (backing.spoilt()) return;
    if (shelf.pattern->network == Network::kAllow) backing.ask_for_redirect();
    if (!shelf.warmup) {
      sandbox.baseline = backing.read();
      return;
    }
    if (shelf.disk_bytes) backing.cap_allocations(*shelf.disk_bytes);
    if (!backing.spoilt()) shelf.warmup->start(sandbox);
  });
  return spare;
}

bool Pool::make_room(const Shelf& shelf) {
  if (count() < most_) return true;
  // A kind that is about as busy keeps its share, or kinds would take turns at throwing each other's away.
  constexpr std::chrono::seconds kAboutAsBusy(5);
  Shelf* giver = nullptr;
  for (auto& [kind, other] : shelves_) {
    const bool has_enough = other.spares.size() > shelf.spares.size() + 1;
    if (!other.spares.empty() && (has_enough || other.used + kAboutAsBusy < shelf.used) &&
        (giver == nullptr || other.used < giver->used))
      giver = &other;
  }
  if (giver != nullptr) giver->spares.pop_back();
  return giver != nullptr;
}

void Pool::reset(policy::Shared policy) {
  policy_ = std::move(policy);
  shelves_.clear();
}

std::size_t Pool::count() const {
  std::size_t spares = 0;
  for (const auto& [kind, shelf] : shelves_) spares += shelf.spares.size();
  return spares;
}

void Pool::expire() {
  std::erase_if(shelves_,
                [this](const auto& entry) { return entry.second.used + expiry_ <= loop::Clock::now(); });
  if (shelves_.empty()) return;
  const auto oldest =
      std::ranges::min_element(shelves_, {}, [](const auto& entry) { return entry.second.used; });
  timer_.at(oldest->second.used + expiry_, [this] { expire(); });
}

}  // namespace pinfold::supervisor
