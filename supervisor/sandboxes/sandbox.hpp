// The owner of one sandbox: a channel to a running init, whichever back end made it.
#pragma once

#include <memory>
#include <optional>

#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "supervisor/sandboxes/counters.hpp"
#include "supervisor/sandboxes/helper_link.hpp"
#include "supervisor/sandboxes/init_link.hpp"
#include "supervisor/sandboxes/safeguards.hpp"

namespace pinfold::supervisor {

launcher::Create create_message(const policy::Plan& plan);

class Sandbox {
 public:
  /// Asks for it on behalf of whoever is at the other end of `connection`. `on_change` follows every change
  /// of state.
  Sandbox(Helpers& helpers, const policy::Plan& plan, int connection, loop::Callback on_change,
          bool ahead = false);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  /// Of one that was built ahead: asks the launcher whether it is still right. Until that is known it is
  /// `building`.
  void claim();
  [[nodiscard]] bool building() const;
  /// Whether `init` would throw, or has nothing more to say.
  [[nodiscard]] bool spoilt() const { return refused_ || (init_ && init_->state().settled()); }
  /// How long building may take, in seconds.
  [[nodiscard]] double patience() const;
  /// Once it is built: init, or the reason why there is none, thrown.
  InitLink& init();
  [[nodiscard]] Reading read() { return init_ ? read_counters(init_->counters()) : Reading{}; }

  [[nodiscard]] const std::shared_ptr<Safeguards>& safeguards() const { return safeguards_; }
  /// Has every process in it killed from outside. Read the counters first.
  void destroy();
  [[nodiscard]] bool destroyed() const { return destroying_ && releases_owed_ == 0; }

 private:
  void create(HelperLink& helper, int connection);
  void release(HelperLink& helper);
  void on_created(const launcher::Reply& reply, std::vector<base::Fd> fds);
  void on_init();
  void on_attached();

  Helpers& helpers_;
  std::uint64_t ticket_;
  launcher::Create request_;
  std::shared_ptr<Safeguards> safeguards_;
  loop::Callback on_change_;
  /// Lets a reply that outlives us find out.
  std::shared_ptr<Sandbox*> self_ = std::make_shared<Sandbox*>(this);
  /// Kept while the launcher attaches a container's workspace, to ask the broker with.
  base::Fd connection_;
  std::optional<InitLink> attacher_;
  /// The helpers that have been asked to create, and not yet to release.
  std::vector<HelperLink*> holders_;
  std::optional<base::Fault> refused_;
  std::optional<InitLink> init_;
  bool has_container_mounts_ = false;
  bool destroying_ = false;
  bool claiming_ = false;
  int releases_owed_ = 0;
};

}  // namespace pinfold::supervisor
