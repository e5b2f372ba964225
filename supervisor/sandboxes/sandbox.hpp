// The owner of one sandbox: a channel to a running init, whichever back end made it.
#pragma once

#include <memory>
#include <optional>

#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "supervisor/sandboxes/counters.hpp"
#include "supervisor/sandboxes/init_link.hpp"
#include "supervisor/sandboxes/launcher_link.hpp"

namespace pinfold::supervisor {

class Sandbox {
 public:
  /// Asks for it on behalf of whoever is at the other end of `connection`. `on_change` follows every change
  /// of state.
  Sandbox(LauncherLink& launcher, const policy::Plan& plan, int connection, loop::Callback on_change);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  [[nodiscard]] bool building() const;
  /// Once it is built: init, or the reason why there is none, thrown.
  InitLink& init();
  [[nodiscard]] Reading read() const { return read_counters(counters_); }

  /// Has every process in it killed from outside. Read the counters first.
  void destroy();
  [[nodiscard]] bool destroyed() const { return destroyed_; }

 private:
  void on_created(const launcher::Reply& reply, std::vector<base::Fd> fds);

  LauncherLink& launcher_;
  std::uint64_t ticket_;
  loop::Callback on_change_;
  /// Lets a reply that outlives us find out.
  std::shared_ptr<Sandbox*> self_ = std::make_shared<Sandbox*>(this);
  std::optional<launcher::Refused> refused_;
  std::optional<InitLink> init_;
  Counters counters_;
  bool destroying_ = false;
  bool destroyed_ = false;
};

}  // namespace pinfold::supervisor
