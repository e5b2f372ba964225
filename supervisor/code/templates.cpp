#include "supervisor/code/templates.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.hpp"
#include "protocol/views.hpp"
#include "supervisor/code/channel.hpp"
#include "supervisor/code/loaders.hpp"
#include "supervisor/loop/workers.hpp"

namespace pinfold::supervisor {

/// The build makes this from resumer/.
std::string_view resumer_library();

namespace {

constexpr std::uint64_t kMostImageBytes = 256 << 20;
struct Share {
  std::size_t images = 0;
  std::uint64_t bytes = 0;
};
constexpr Share kCallersShare{8, kMostImageBytes};
constexpr Share kWholeShare{32, 4 * kMostImageBytes};
constexpr std::size_t kMostKindsOfACaller = 64;
constexpr std::size_t kMostTemplateKinds = 1024;
constexpr std::size_t kMostMakingAtOnce = 2;
constexpr double kMakingSeconds = 60;

/// A kind that cannot be saved, or is stale again and again, is tried less and less often.
constexpr std::chrono::seconds kFirstPause(1);
constexpr std::chrono::seconds kLongestPause(3600);
constexpr int kPauseGrowth = 4;
/// One that stays in use is renewed at this age, for what no check sees, such as a new time zone of the
/// host's.
constexpr std::chrono::seconds kRenewalAge(600);
/// An image that has been used since then does not give way to another.
constexpr std::chrono::seconds kRecently(5);

/// The name that /proc shows for a template's file.
constexpr const char* kImageName = "pinfold-template";
constexpr const char* kTrialCode =
    "raise SystemExit('pinfold-template' not in open('/proc/self/maps').read())";

/// The recipe's plan with nothing of the request that it came from.
std::shared_ptr<const policy::Plan> plan_to_save(const policy::Plan& plan) {
  const policy::Profile& profile = *plan.profile;
  auto bare = std::make_shared<policy::Plan>();
  bare->policy = plan.policy;
  bare->profile = &profile;
  bare->backend = plan.backend;
  bare->limits = plan.limits;
  if (plan.limits.memory_bytes)
    bare->limits.memory_bytes = std::max(*plan.limits.memory_bytes, profile.memory_bytes.default_value);
  if (plan.limits.pids) bare->limits.pids = std::max(*plan.limits.pids, profile.pids.default_value);
  bare->limits.file_bytes = kMostImageBytes;
  ExecRequest& request = bare->request;
  protocol::copy_scope(plan.request, request, protocol::Scope::kProcess);
  request.cwd.reset();
  request.merge_streams = true;
  request.stdin_open = plan.request.stdin_open;
  request.profile = profile.name;
  request.backend = bare->backend;
  request.network = bare->network;
  request.limits = bare->limits;
  request.workspace_mode = bare->workspace_mode;
  request.read_only_paths = profile.read_only_paths;
  return bare;
}

base::Fd new_image_file() {
  base::Fd file(base::check(::memfd_create(kImageName, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  base::write_all(file.get(), resumer_library(), "a template");
  return file;
}

/// The copy has never been in a sandbox's hands, has no holes, and is charged to no sandbox's memory.
base::Fd sealed_copy(int draft, std::uint64_t bytes) {
  base::Fd file = new_image_file();
  std::vector<char> piece(256 << 10);
  for (std::uint64_t offset = resumer_library().size(); offset < bytes;) {
    const ssize_t got =
        base::check(::pread(draft, piece.data(), std::min<std::uint64_t>(piece.size(), bytes - offset),
                            static_cast<off_t>(offset)),
                    "read a template");
    if (got == 0) throw base::Failure(EIO, "read a template");
    base::write_all(file.get(), {piece.data(), static_cast<std::size_t>(got)}, "a template");
    offset += static_cast<std::uint64_t>(got);
  }
  base::check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
              "seal a template");
  return file;
}

bool has_bytes_waiting(int pipe) {
  int bytes = 0;
  base::check(::ioctl(pipe, FIONREAD, &bytes), "look into a pipe");
  return bytes > 0;
}

}  // namespace

Templates::Templates(Pool& pool, const Bounds& bounds)
    : pool_(pool), enabled_(bounds.stock > 0), expiry_(bounds.stock_expiry_ms) {}

void Templates::note_demand(const std::shared_ptr<const Recipe>& recipe, const Pool::Order& order) {
  const std::string& key = recipe->template_key;
  if (!enabled_ || key.empty() || recipe->plan.policy != policy_) return;
  const loop::Clock::time_point now = loop::Clock::now();
  const std::uint32_t owner = order.caller.uid;
  const auto found = kinds_.find(key);
  if (found == kinds_.end()) {
    const auto is_owners = [owner](const auto& entry) { return entry.second.owner == owner; };
    if (kinds_.size() >= kMostTemplateKinds ||
        std::cmp_greater_equal(std::ranges::count_if(kinds_, is_owners), kMostKindsOfACaller))
      forget_oldest_without_image(owner);
    else
      kinds_[key] = {.owner = owner, .used = now};
    if (kinds_.size() == 1) timer_.at(now + expiry_, [this] { expire(); });
    return;
  }
  Kind& kind = found->second;
  kind.used = now;
  if (now < kind.tried + (kind.image ? kRenewalAge : kind.pause) || making_.contains(owner) ||
      making_.size() >= kMostMakingAtOnce)
    return;
  auto connection = std::make_shared<base::Fd>(::fcntl(order.connection(), F_DUPFD_CLOEXEC, 0));
  if (!*connection) return;
  // An image that was good for a while owes nothing for the failures before it.
  const bool lasted = kind.bytes > 0 && now > kind.tried + (kind.pause * kPauseGrowth);
  kind.pause = lasted ? kFirstPause : std::clamp(kind.pause * kPauseGrowth, kFirstPause, kLongestPause);
  kind.tried = now;
  making_.insert(owner);
  loop::spawn(make(recipe, order.caller, std::move(connection)));
}

void Templates::forget_oldest_without_image(std::uint32_t owner) {
  auto oldest = kinds_.end();
  for (auto entry = kinds_.begin(); entry != kinds_.end(); ++entry) {
    const Kind& kind = entry->second;
    if (kind.owner == owner && !kind.image && (oldest == kinds_.end() || kind.used < oldest->second.used))
      oldest = entry;
  }
  if (oldest != kinds_.end()) kinds_.erase(oldest);
}

loop::Task<void> Templates::make(std::shared_ptr<const Recipe> recipe, policy::Caller caller,
                                 std::shared_ptr<base::Fd> connection) {
  Made made;
  try {
    made = co_await save(*recipe, caller, connection);
  } catch (const std::exception&) {
    made = {};  // Its requests start as they would without, and so meet any fault of the host's themselves.
  }
  connection->reset();
  making_.erase(caller.uid);
  const auto found = kinds_.find(recipe->template_key);
  if (found == kinds_.end() || recipe->plan.policy != policy_) co_return;
  Kind& kind = found->second;
  kind.image.reset();
  kind.bytes = 0;
  kind.tried = loop::Clock::now();
  if (!made.image || !make_room(caller.uid, made.bytes)) co_return;
  kind.image = std::move(made.image);
  kind.bytes = made.bytes;
}

loop::Task<Templates::Made> Templates::save(const Recipe& recipe, const policy::Caller& caller,
                                            std::shared_ptr<base::Fd> connection) {
  // The request that asked for it goes first.
  co_await loop::yield();
  const Pool::Order order{plan_to_save(recipe.plan), caller, [connection] { return connection->get(); }};
  const policy::Plan& plan = *order.plan;
  loop::Cancellation cancel;
  const std::unique_ptr<Lease> lease = co_await pool_.lease(order, cancel);
  co_await lease->sandbox().open(plan, Json(), connection->get());
  connection->reset();
  co_await lease->secure(false);
  InitLink* const init = co_await lease->open_task();
  if (init == nullptr) co_return Made{};

  const auto draft = std::make_shared<const base::Fd>(new_image_file());
  CodeChannel channel(caller.uid);
  channel.send_settings(".", plan.request.env);
  channel.send(0, [] { return code_message(kTrialCode, Json::array(), false, false); });
  const SpawnOptions options{.deadline = {static_cast<std::uint64_t>(kMakingSeconds * 1e6)}};
  std::optional<Pipes> pipes =
      spawn_on(*init, plan, saving_files(plan, recipe.preload, draft), options, channel.take_other_end());
  if (!pipes) co_return Made{};
  pipes->input.reset();
  const InitState& said = init->state();
  co_await cancel.wait(
      init->changed, [&said] { return said.settled(); }, kMakingSeconds + lease->sandbox().kill_seconds());
  // What an import prints would be missing from every job's output.
  if (!said.ended || said.ended->stopped || !said.ended->clean || said.ended->wait_status != 0 ||
      has_bytes_waiting(pipes->output.get()))
    co_return Made{};

  Made made{.bytes = static_cast<std::uint64_t>(base::status_of(draft->get()).st_size)};
  if (made.bytes > kMostImageBytes) co_return Made{};
  const loop::Effort effort = loop::Effort::blocking(caller.uid);
  co_await loop::offload(
      effort, [&] { made.image = std::make_shared<const base::Fd>(sealed_copy(draft->get(), made.bytes)); });
  co_return made;
}

bool Templates::make_room(std::uint32_t owner, std::uint64_t bytes) {
  for (const bool is_own : {true, false}) {
    const Share most = is_own ? kCallersShare : kWholeShare;
    std::vector<Kind*> holders;
    Share taken{1, bytes};
    for (auto& [key, kind] : kinds_) {
      if (!kind.image || (is_own && kind.owner != owner)) continue;
      holders.push_back(&kind);
      taken = {taken.images + 1, taken.bytes + kind.bytes};
    }
    std::ranges::sort(holders, std::greater(), &Kind::used);
    for (; taken.images > most.images || taken.bytes > most.bytes; holders.pop_back()) {
      Kind& oldest = *holders.back();
      if (oldest.used + kRecently > loop::Clock::now()) return false;
      taken = {taken.images - 1, taken.bytes - oldest.bytes};
      oldest.image.reset();
    }
  }
  return true;
}

Templates::Image Templates::find(const Recipe& recipe) const {
  const auto found = kinds_.find(recipe.template_key);
  return found != kinds_.end() && recipe.plan.policy == policy_ ? found->second.image : nullptr;
}

void Templates::drop(const Recipe& recipe, const Image& image) {
  const auto found = kinds_.find(recipe.template_key);
  if (found != kinds_.end() && found->second.image == image) found->second.image.reset();
}

void Templates::reset(policy::Shared policy) {
  policy_ = std::move(policy);
  kinds_.clear();
}

void Templates::expire() {
  std::erase_if(kinds_,
                [this](const auto& entry) { return entry.second.used + expiry_ <= loop::Clock::now(); });
  if (kinds_.empty()) return;
  const auto oldest =
      std::ranges::min_element(kinds_, {}, [](const auto& entry) { return entry.second.used; });
  timer_.at(oldest->second.used + expiry_, [this] { expire(); });
}

}  // namespace pinfold::supervisor
