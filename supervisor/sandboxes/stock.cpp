#include "supervisor/sandboxes/stock.hpp"

#include <fcntl.h>

#include <algorithm>

#include <fmt/format.h>

#include "base/files.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMostOfAKind = 4;
constexpr std::size_t kMostKinds = 256;
constexpr std::size_t kLongestKey = 64 << 10;
constexpr double kRetirementSeconds = 0.002;

/// An interpreter that starts ahead must run nothing from the workspace, which would be both unrecorded and
/// out of date.
bool may_start_ahead(const policy::Plan& plan) {
  static const policy::Texts kSteering{"PATH",     "HOME",       "PYTHON*", "NODE*",  "LD_*",
                                       "OPENSSL*", "GCONV_PATH", "LOCPATH", "BASH_*", "PYENV*"};
  const ExecRequest& request = plan.request;
  // An image's files may be changed while it waits.
  if (!request.code || plan.image || request.cwd || request.tty || plan.network == Network::kAllow)
    return false;
  const std::string& interpreter = *request.interpreter;
  const auto outside = [](const std::string& path) {
    return path.starts_with('/') && path.find("/workspace") == std::string::npos;
  };
  const auto harmless = [&](const auto& variable) {
    const auto& [name, value] = variable;
    if (!base::matches_any(name, kSteering)) return true;
    const bool operators =
        std::ranges::count(plan.profile->env.set, name, &policy::Named<std::string>::name) > 0;
    // An empty element of a list of folders means the current one.
    if (fmt::format(":{}:", value).find("::") != std::string::npos) return false;
    return operators &&
           (value == "0" || value == "1" || std::ranges::all_of(base::split(value, ':'), outside));
  };
  return interpreter == plan.profile->interpreters.at(static_cast<std::size_t>(*request.language)) &&
         (outside(interpreter) || interpreter.find('/') == std::string::npos) &&
         std::ranges::all_of(request.env, harmless);
}

/// The profile's that the code names. None if it looks as if it prepares for its imports.
policy::Texts preload_for(const policy::Plan& plan) {
  const auto mentions = [&plan](const std::string& text) {
    return plan.request.code->find(text) != std::string::npos;
  };
  policy::Texts modules = plan.profile->preload.at(static_cast<std::size_t>(*plan.request.language));
  std::erase_if(modules, [&](const std::string& name) { return !mentions(name.substr(0, name.find('.'))); });
  if (!modules.empty() && std::ranges::any_of(policy::Texts{"environ", "putenv", "process.env", "sys.path",
                                                            "sys.modules", "chdir", ".py'", ".py\""},
                                              mentions))
    modules.clear();
  return modules;
}

/// With nothing of the call itself.
std::shared_ptr<const policy::Plan> pattern_of(const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  auto pattern = std::make_shared<policy::Plan>(plan);
  pattern->request = {.code = "",
                      .language = request.language,
                      .interpreter = request.interpreter,
                      .workspace = request.workspace,
                      .read_only_paths = request.read_only_paths,
                      .user = request.user,
                      .stdin_open = request.stdin_data || request.stdin_open,
                      .merge_streams = request.merge_streams,
                      .permit = request.permit,
                      .home = request.home};
  if (may_start_ahead(plan)) pattern->request.env = request.env;
  return pattern;
}

}  // namespace

Fresh::Fresh(Helpers& helpers, const policy::Plan& plan, int connection, loop::Callback listener)
    : on_change(std::move(listener)), sandbox(helpers, plan, connection, [this] { on_change(); }) {}

Fresh::Fresh(Helpers& helpers, const std::shared_ptr<const policy::Plan>& plan, int connection,
             std::optional<policy::Texts> preload)
    : on_change([] {}),
      sandbox(
          helpers, *plan, connection,
          [this, plan, preload = std::move(preload)] {
            if (!channel && !baseline && !sandbox.building() && !sandbox.spoilt()) {
              preload ? start_interpreter(*plan, *preload) : (void)baseline.emplace(sandbox.read());
              sandbox.safeguards()->prepare(true, [] {});
            }
            on_change();
          },
          true) {}

void Fresh::start_interpreter(const policy::Plan& plan, const policy::Texts& preload) {
  try {
    pipes = spawn_on(sandbox.init(), plan,
                     {.deny_writes = {}, .channel = &channel.emplace(), .preload = preload});
  } catch (const base::Failure&) {
    pipes.reset();  // Out of descriptors. The request starts one itself.
  }
}

Stock::Stock(Helpers& helpers, const Bounds& bounds)
    : helpers_(helpers), most_(bounds.stock), expiry_(bounds.stock_expiry_ms) {}

std::optional<Fresh::Kind> Stock::kind_for(const policy::Plan& plan, const policy::Caller& caller) const {
  if (most_ == 0 || plan.backend != Backend::kNamespace || plan.policy != policy_) return std::nullopt;
  Fresh::Kind kind{
      base::encode(create_message(plan)) + base::encode(plan.request.permit) +
      base::encode(policy::Caller{.uid = caller.uid, .gid = caller.gid, .groups = caller.groups})};
  if (may_start_ahead(plan)) {
    const ExecRequest& request = plan.request;
    kind.preload = preload_for(plan);
    kind.key += Json{name_of(*request.language),
                     *kind.preload,
                     plan.limits.file_bytes.value_or(0),
                     request.env,
                     request.user.value_or(""),
                     request.stdin_data || request.stdin_open,
                     request.merge_streams}
                    .dump();
  }
  return kind.key.size() <= kLongestKey ? std::optional(std::move(kind)) : std::nullopt;
}

std::unique_ptr<Fresh> Stock::take(const Fresh::Kind& kind, const policy::Plan& plan) {
  if (shelves_.size() == kMostKinds && !shelves_.contains(kind.key))
    shelves_.erase(
        std::ranges::min_element(shelves_, {}, [](const auto& entry) { return entry.second.used; }));
  const auto [entry, is_new] = shelves_.try_emplace(kind.key);
  Shelf& shelf = entry->second;
  shelf.used = loop::Clock::now();
  if (is_new && shelves_.size() == 1) timer_.at(shelf.used + expiry_, [this] { expire(); });
  if (shelf.spares.empty()) {
    // Not at first sight: many requests, such as those with a workspace of their own, never come again.
    if (!is_new) shelf.wanted = std::min(shelf.wanted + 1, kMostOfAKind);
    if (!is_new && !shelf.plan) shelf.plan = pattern_of(plan);
    return nullptr;
  }
  std::unique_ptr<Fresh> fresh = std::move(shelf.spares.front());
  shelf.spares.pop_front();
  if (fresh->sandbox.building()) shelf.wanted = std::min(shelf.wanted + 1, kMostOfAKind);
  fresh->sandbox.claim();
  return fresh;
}

void Stock::spoil(const Fresh::Kind& kind) {
  const auto found = shelves_.find(kind.key);
  if (found == shelves_.end()) return;
  found->second.spares.clear();
  found->second.wanted = 0;
}

void Stock::refill(const Fresh::Kind& kind, int connection) {
  const auto found = shelves_.find(kind.key);
  if (found == shelves_.end() || connection < 0) return;
  Shelf& shelf = found->second;
  while (shelf.spares.size() < shelf.wanted && make_room(shelf))
    shelf.spares.push_back(std::make_unique<Fresh>(helpers_, shelf.plan, connection, kind.preload));
}

void Stock::retire(std::unique_ptr<Fresh> used, Fresh::Kind kind, int connection) {
  if (used) used->on_change = [] {};
  retired_.push_back({std::move(used), std::move(kind), base::Fd(::fcntl(connection, F_DUPFD_CLOEXEC, 0))});
  if (retired_.size() > 1) return;
  retirement_.at(loop::after(kRetirementSeconds), [this] {
    for (Retired& retired : std::exchange(retired_, {})) {
      retired.used.reset();
      refill(retired.kind, retired.connection.get());
    }
  });
}

bool Stock::make_room(const Shelf& shelf) {
  std::size_t total = 0;
  Shelf* oldest = nullptr;
  for (auto& [key, other] : shelves_) {
    total += other.spares.size();
    // Not from one that is about as busy, or kinds would take turns at throwing each other's away.
    if (!other.spares.empty() && other.used + std::chrono::seconds(5) < shelf.used &&
        (oldest == nullptr || other.used < oldest->used))
      oldest = &other;
  }
  if (total >= most_ && oldest != nullptr) oldest->spares.pop_back();
  return total < most_ || oldest != nullptr;
}

void Stock::reset(policy::Shared policy) {
  policy_ = std::move(policy);
  shelves_.clear();
}

std::size_t Stock::count() const {
  std::size_t spares = 0;
  for (const auto& [key, shelf] : shelves_) spares += shelf.spares.size();
  return spares;
}

void Stock::expire() {
  std::erase_if(shelves_,
                [this](const auto& entry) { return entry.second.used + expiry_ <= loop::Clock::now(); });
  if (shelves_.empty()) return;
  const auto oldest =
      std::ranges::min_element(shelves_, {}, [](const auto& entry) { return entry.second.used; });
  timer_.at(oldest->second.used + expiry_, [this] { expire(); });
}

}  // namespace pinfold::supervisor
