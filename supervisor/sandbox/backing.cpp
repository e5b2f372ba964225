#include "supervisor/sandbox/backing.hpp"

#include <fcntl.h>

#include <cmath>
#include <span>
#include <utility>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

launcher::Create with_layers(launcher::Create request, const Disk& disk) {
  for (const auto& layer : disk.own) request.own_layers.push_back(layer->name);
  for (const auto& layer : disk.staged)
    (request.rescue ? request.rescued_layers : request.staged_layers).push_back(layer->name);
  return request;
}

/// The namespace and native back ends: the launcher does it all.
class LauncherBacking final : public Backing {
 public:
  LauncherBacking(Helpers& helpers, launcher::Create request, int connection)
      : Backing(helpers, std::move(request)) {
    create_init(helpers.launcher, connection);
  }

  [[nodiscard]] bool can_cover() const override { return request().kind == launcher::Kind::kNamespace; }
};

/// The Docker back end: the broker makes a container. Under root, the launcher first attaches its workspace
/// and scratch folders where the engine can find them, as the engine takes paths as strings and cannot map
/// ids.
class ContainerBacking final : public Backing {
 public:
  ContainerBacking(Helpers& helpers, launcher::Create create_request, int connection)
      : Backing(helpers, std::move(create_request)) {
    if (!has_attached_workspace()) {
      create_init(helpers.broker, connection);
      return;
    }
    connection_ = base::Fd(base::check(::fcntl(connection, F_DUPFD_CLOEXEC, 0), "keep the connection"));
    create(helpers.launcher, connection, [this](const launcher::Created&, std::vector<base::Fd> fds) {
      attaching_ =
          attacher_.emplace(std::move(fds[0]), false).changed.subscribe([this] { on_attacher_change(); });
    });
  }

  /// A user's daemon cannot mount in a container.
  [[nodiscard]] bool can_cover() const override { return has_attached_workspace(); }
  [[nodiscard]] int mounts() const override { return mounts_.get(); }
  base::Fd take_mounts() override { return std::move(mounts_); }

 private:
  [[nodiscard]] bool has_attached_workspace() const { return helpers_.privileged; }

  void on_attacher_change() {
    const InitState& state = attacher_->state();
    if (!connection_ || !(state.ready || state.settled())) return;
    const base::Fd connection = std::move(connection_);
    if (!state.ready)
      return fail(state.failed.value_or(base::Fault{.message = "the workspace could not be attached"}));
    if (!destroying()) create_init(helpers_.broker, connection.get());
  }

  void on_ready(InitLink& init) override {
    base::Fd mounts = init.take_descriptor();
    if (has_attached_workspace()) mounts_ = std::move(mounts);
  }

  /// It is kept while the workspace is attached, to ask the broker with.
  base::Fd connection_;
  std::optional<InitLink> attacher_;
  loop::Subscription attaching_;
  base::Fd mounts_;
};

}  // namespace

launcher::Create create_message(const policy::Plan& plan) {
  launcher::Create create{.kind = kind_of(plan.backend),
                          .workspace = plan.request.workspace,
                          .read_only_paths = plan.request.read_only_paths,
                          .network = plan.network == plan.traits().open_network,
                          .limits = {.memory_bytes = plan.limits.memory_bytes, .pids = plan.limits.pids},
                          .scratch_bytes = plan.limits.scratch_bytes.value_or(0),
                          .image = plan.image,
                          .other_users = plan.other_users,
                          .profile = plan.profile->name,
                          .lasting = plan.lasting,
                          .permits = permits_of(plan.request.permit),
                          .home = plan.request.home,
                          .writable_paths = plan.request.writable_paths};
  create.disk_bytes = plan.limits.disk_bytes.value_or(0);
  create.rescue = plan.rescue;
  create.second_home = plan.second_home;
  create.redirects = plan.traits().is_container && plan.network == Network::kAllow;
  if (plan.rescue) create.workspace_alias = plan.rescued_workspace;
  if (const auto& tools = plan.request.caller_tools) {
    create.credential_files = tools->credential_files;
    create.workspace_alias = tools->workspace_alias;
  }
  if (plan.limits.cpus) create.limits.cpu_millis = std::llround(*plan.limits.cpus * 1000);
  if (plan.other_users && (plan.request.user == "root" || plan.request.user == "0"))
    create.callers_ids = {0, 0};
  if (const auto& image = plan.stored_image) {
    create.stored_image = {image->digest, image->shared};
    if (plan.images_user_is_caller) create.callers_ids = {image->uid, image->gid};
  }
  return create;
}

std::unique_ptr<Backing> Backing::build(Helpers& helpers, launcher::Create request, const Disk& disk,
                                        int connection) {
  request = with_layers(std::move(request), disk);
  std::unique_ptr<Backing> backing;
  if (request.kind == launcher::Kind::kDocker) {
    backing = std::make_unique<ContainerBacking>(helpers, std::move(request), connection);
  } else {
    backing = std::make_unique<LauncherBacking>(helpers, std::move(request), connection);
  }
  backing->layers_ = disk.all();
  return backing;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Backing::~Backing() { destroy(); }

void Backing::create(HelperLink& helper, int connection, OnCreated on_created) {
  holders_.push_back(&helper);
  const bool staged = request_.has_views() && &helper == &helpers_.launcher;
  subscriptions_.push_back(
      helper.ask({ticket_, request_}, connection, on_reply(staged, std::move(on_created))));
}

HelperLink::Handler Backing::on_reply(bool staged, OnCreated on_created) {
  return [this, staged, on_created = std::move(on_created)](const launcher::Reply& reply,
                                                            std::vector<base::Fd> fds) {
    const auto* created = std::get_if<launcher::Created>(&reply.body);
    if (created == nullptr || fds.size() != created->counters.size() + (staged ? 2 : 1))
      return fail(fault_in(reply));
    if (staged) {
      stage_ = std::move(fds.back());
      fds.pop_back();
    }
    on_created(*created, std::move(fds));
  };
}

void Backing::create_init(HelperLink& helper, int connection) {
  create(helper, connection, [this](const launcher::Created& created, std::vector<base::Fd> fds) {
    init_.emplace(std::move(fds[0]), false);
    add_counters(init_->counters(), created.counters, std::span(fds).subspan(1));
    subscriptions_.push_back(init_->changed.subscribe([this] { on_init_change(); }));
  });
}

void Backing::on_init_change() {
  const InitState& state = init_->state();
  if (state.ready && !std::exchange(ready_, true)) on_ready(*init_);
  if (state.closed && !destroying_ && !death_) {
    death_ = init::Death{.last_words = state.last_words, .out_of_memory = !ready_ && read().oom_kills > 0};
    // The helper says how init ended when it is released. Once it runs tasks, they read its counters first.
    if (!ready_) destroy();
  }
  changed.notify();
}

std::optional<std::string> Backing::cause_of_death() const {
  // An init that was ready exits with 0 only when it is told to.
  if (!death_ || (ready_ && death_->wait_status == 0)) return std::nullopt;
  return init::describe(*death_);
}

void Backing::fail(base::Fault fault) {
  fault_ = std::move(fault);
  changed.notify();
}

void Backing::claim(launcher::Create request, const Disk& disk) {
  claiming_ = true;
  request_ = with_layers(std::move(request), disk);
  layers_ = disk.all();
  const auto on_created = [this](const launcher::Created&, std::vector<base::Fd> fds) {
    subscriptions_.push_back(
        claim_.emplace(std::move(fds[0]), false).changed.subscribe([this] { on_claim_change(); }));
  };
  subscriptions_.push_back(
      helpers_.launcher.ask({ticket_, launcher::Claim{request_}}, -1, on_reply(false, on_created)));
  if (request_.has_layers()) cap_allocations(request_.disk_bytes);
}

void Backing::ask_for_redirect() {
  if (redirecting_) return;
  redirecting_ = helpers_.launcher.ask({ticket_, launcher::Redirect{}}, mounts(),
                                       [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                                         if (fds.empty()) {
                                           redirect_ = fault_in(reply);
                                         } else {
                                           redirect_ = std::move(fds[0]);
                                         }
                                         changed.notify();
                                       });
}

base::Fd Backing::take_redirect() {
  auto answer = std::exchange(redirect_, std::nullopt).value();
  redirecting_.reset();
  if (const auto* fault = std::get_if<base::Fault>(&answer)) throw refusal(*fault);
  return std::get<base::Fd>(std::move(answer));
}

void Backing::cap_allocations(std::uint64_t bytes) {
  if (!std::exchange(capped_, true) && !init_->send(init::CapAllocations{bytes}))
    fault_ = base::Fault{.message = "the spare was lost"};
}

void Backing::on_claim_change() {
  const InitState& state = claim_->state();
  if (!claiming_ || !(state.ready || state.settled())) return;
  claiming_ = false;
  if (!state.ready || !init_->send(init::Enter{state.start_folder}))
    fault_ = state.failed.value_or(base::Fault{.message = "the spare was lost"});
  changed.notify();
}

InitLink& Backing::init() {
  if (fault_) throw refusal(*fault_);
  if (init_ && init_->state().ready) return *init_;
  if (init_ && init_->state().failed) throw refusal(*init_->state().failed);
  throw Error(ErrorCode::kCommandUnavailable, init::describe_at_start(death_.value_or(init::Death{})));
}

void Backing::destroy() {
  destroying_ = true;
  // Any other init is ended by the release itself.
  bool init_died = death_ && init_->state().hung_up;
  // The last to create goes first, so that a container ends before its workspace is detached.
  for (; !holders_.empty(); holders_.pop_back()) release(*holders_.back(), std::exchange(init_died, false));
  layers_.clear();
}

void Backing::release(HelperLink& helper, bool init_died) {
  ++releases_owed_;
  const std::uint64_t key = ++helpers_.last_ticket;
  helpers_.releases[key] =
      helper.ask({ticket_, launcher::Release{init_died}}, -1,
                 [&releases = helpers_.releases, key, init_died, layers = layers_,
                  weak = std::weak_ptr(self_)](const launcher::Reply& reply, const auto&) mutable {
                   const auto* released = std::get_if<launcher::Released>(&reply.body);
                   if (released != nullptr && released->layer_removed && !layers.empty())
                     layers.front()->gone = true;
                   layers.clear();
                   releases.erase(key);
                   Backing* const backing = weak.expired() ? nullptr : *weak.lock();
                   if (backing == nullptr) return;
                   if (init_died && released != nullptr) backing->death_->wait_status = released->wait_status;
                   --backing->releases_owed_;
                   backing->changed.notify();
                 });
}

}  // namespace pinfold::supervisor
