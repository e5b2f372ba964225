// What a back end makes for a sandbox: a channel to a running init. Everything else is written once, against
// that channel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "isolation/init_death.hpp"
#include "policy/plan.hpp"
#include "supervisor/sandbox/disk.hpp"
#include "supervisor/sandbox/helper_link.hpp"
#include "supervisor/sandbox/init_link.hpp"

namespace pinfold::supervisor {

/// What the helpers are asked to build for `plan`.
launcher::Create create_message(const policy::Plan& plan);

class Backing {
 public:
  /// Asks the back end for one, on behalf of whoever is at the other end of `connection`.
  static std::unique_ptr<Backing> build(Helpers& helpers, launcher::Create request, const Disk& disk,
                                        int connection);

  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing();

  /// Has the launcher make a spare, which must be built, what `request` would have been. It is `building`
  /// again until then.
  void claim(launcher::Create request, const Disk& disk);
  /// For a spare, before anything starts in it. Only the first call counts.
  void cap_allocations(std::uint64_t bytes);
  /// The claim failed for its own folders' sake, which says nothing of other spares.
  [[nodiscard]] bool refused_folders() const { return claim_ && claim_->state().failed; }
  /// Where a claimed spare's tasks start. It is empty for any other sandbox, whose init is there already.
  [[nodiscard]] std::string start_folder() const { return claim_ ? claim_->state().start_folder : ""; }
  /// One whose init has died on the way is `building` until it is known how.
  [[nodiscard]] bool building() const {
    if (death_ && !ready_) return !destroyed();
    return !spoilt() && (claiming_ || !init_ || !init_->state().ready);
  }
  /// Whether `init` would throw, or has nothing more to say.
  [[nodiscard]] bool spoilt() const { return fault_ || (init_ && init_->state().settled()); }
  /// Once it is built, this returns init, or throws the reason why there is none.
  InitLink& init();
  /// The one that came with a worktree or a submodule. Empty if none did.
  [[nodiscard]] std::string git_folder() const {
    const std::optional<InitLink>& source = claim_ ? claim_ : init_;
    return source ? source->state().git_folder : "";
  }
  [[nodiscard]] Reading read(bool with_peak = false) {
    return init_ ? read_counters(init_->counters(), with_peak) : Reading{};
  }

  /// Whether the launcher can make paths read-only in it while it runs.
  [[nodiscard]] virtual bool can_cover() const = 0;
  /// Its mount namespace, the first time, if the launcher did not make that and so must be given it.
  virtual base::Fd take_mounts() { return {}; }

  /// Has the launcher lead its connections to the proxy, unless that has been asked for already.
  void ask_for_redirect();
  [[nodiscard]] bool redirect_is_answered() const { return redirect_.has_value(); }
  /// The channel on which the sockets come. It throws if the launcher has refused.
  base::Fd take_redirect();

  /// The channel to the pinfold-changes that sees a staged sandbox's view, once.
  base::Fd take_stage() { return std::move(stage_); }

  /// Has every process in it killed from outside. Read the counters first.
  void destroy();
  [[nodiscard]] bool destroyed() const { return destroying_ && releases_owed_ == 0; }
  /// How init ended, as in "was killed by SIGSEGV", if it died by itself. It is whole once this is
  /// `destroyed`.
  [[nodiscard]] std::optional<std::string> cause_of_death() const;

  [[nodiscard]] std::uint64_t ticket() const { return ticket_; }
  [[nodiscard]] const launcher::Create& request() const { return request_; }

  loop::Signal changed;

 protected:
  using OnCreated = std::function<void(const launcher::Created&, std::vector<base::Fd>)>;

  Backing(Helpers& helpers, launcher::Create request)
      : helpers_(helpers), ticket_(++helpers.last_ticket), request_(std::move(request)) {}

  /// Asks `helper` for its part, which `destroy` later has it release.
  void create(HelperLink& helper, int connection, OnCreated on_created);
  /// Asks `helper` for the part that runs init.
  void create_init(HelperLink& helper, int connection);
  /// What `take_mounts` would give, or -1.
  [[nodiscard]] virtual int mounts() const { return -1; }
  virtual void on_ready(InitLink& /*init*/) {}
  void fail(base::Fault fault);
  [[nodiscard]] bool destroying() const { return destroying_; }

  Helpers& helpers_;

 private:
  /// Takes the reply to a `Create` or a `Claim`.
  HelperLink::Handler on_reply(bool staged, OnCreated on_created);
  void on_init_change();
  void on_claim_change();
  void release(HelperLink& helper, bool init_died);

  std::uint64_t ticket_;
  launcher::Create request_;
  /// The helpers that have been asked to create, and not yet to release.
  std::vector<HelperLink*> holders_;
  std::optional<base::Fault> fault_;
  std::optional<InitLink> init_;
  /// The mounter answers a claim on this.
  std::optional<InitLink> claim_;
  loop::Subscription redirecting_;
  std::optional<std::variant<base::Fd, base::Fault>> redirect_;
  std::optional<init::Death> death_;
  /// The layers that it has mounted.
  Stack layers_;
  base::Fd stage_;
  std::vector<loop::Subscription> subscriptions_;
  /// The handlers of releases outlive it, and know by this that it has gone.
  std::shared_ptr<Backing*> self_ = std::make_shared<Backing*>(this);
  bool ready_ = false;
  bool claiming_ = false;
  bool capped_ = false;
  bool destroying_ = false;
  int releases_owed_ = 0;
};

}  // namespace pinfold::supervisor
