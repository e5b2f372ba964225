// What is done around each task to keep a sandbox from the host. Before it, the launcher puts back the masks
// that have come off, and makes read-only what the workspace's guard names. After it, the guard moves aside
// whatever the host would run. A staged sandbox's tasks cannot reach the host, so there that check follows
// each apply instead.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "isolation/guard_messages.hpp"
#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "supervisor/sandbox/backing.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

class Safeguards {
 public:
  /// How long a result or a stop waits for a guard that does not answer, as on a frozen file system.
  static constexpr double kCheckSeconds = 5;

  /// One round with the guard and the launcher. Rounds take turns, and each runs to its end whether or not
  /// anybody waits.
  struct Round {
    bool inspects = false;
    bool covers = false;
    /// It is for a task in a staged sandbox.
    bool look_only = false;
    /// Its task has no `Use` yet.
    bool precedes_use = false;
    /// Nobody waits for it, so its notices go to the next round.
    bool by_timer = false;
    bool done = false;
    std::optional<Error> error{};
    /// What was moved aside, in words for the caller.
    std::vector<std::string> notices{};
  };

  /// A task that may change the workspace, from before it starts until it is over.
  class Use {
   public:
    explicit Use(Safeguards& safeguards) : safeguards_(safeguards) { ++safeguards_.users_; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --safeguards_.users_; }

   private:
    Safeguards& safeguards_;
  };

  /// Has the guard started, if this sandbox needs one.
  Safeguards(Helpers& helpers, Log& log, const policy::Plan& plan, Backing& backing, int connection);
  /// One with no sandbox, for an apply or an undo in the folders of `plan`.
  Safeguards(Helpers& helpers, Log& log, const policy::Plan& plan, int connection);
  Safeguards(const Safeguards&) = delete;
  Safeguards& operator=(const Safeguards&) = delete;
  ~Safeguards();

  /// A spare is being claimed for a command of `plan`. The round for that begins now, so that the guard works
  /// while the folders are mounted.
  void on_claim(const policy::Plan& plan);
  /// Lets the guard end.
  void close();

  // These need a sandbox that is built. A task that only reads needs no inspection.
  std::shared_ptr<Round> prepare(bool inspect);
  std::shared_ptr<Round> check();
  /// Waits for a check, and adds what came of it to `notices`.
  loop::Task<void> check_into(std::vector<std::string>& notices);
  /// Has the next check take what has changed for the host's own.
  void trust_changes() { trusts_next_ = true; }
  /// Before an apply or an undo, and under a `Use`. It makes and covers nothing. Throws if the guard cannot
  /// look.
  loop::Task<void> inspect_before_write();
  /// What a staged sandbox's change sets must leave out, as it would have been read-only in a direct one.
  [[nodiscard]] const std::vector<std::string>& barred() const { return barred_; }

  /// Whether processes may be running that belong to no task.
  void set_services(bool possible) { services_ = possible && !staged_; }
  /// Whether something may have changed the workspace since it was last inspected.
  [[nodiscard]] bool needs_check() const { return guarded_ && !quiet_; }
  [[nodiscard]] bool guards_git() const { return guarded_ && git_; }
  /// Whether the workspace is only a part of a work tree.
  [[nodiscard]] bool repository_above() const { return repository_above_; }
  /// Those of the writable folders, at the last inspection.
  [[nodiscard]] const std::vector<meter::Room>& rooms() const { return rooms_; }
  /// Whether `round` is done, or the one under way has waited that long. Time in which the supervisor was
  /// stalled does not count.
  [[nodiscard]] bool is_over(const Round& round, double seconds) const;

  /// It is notified when a round is done, and now and then until it is.
  loop::Signal changed;
  /// What it returns goes into the record of what is moved aside.
  std::function<Json()> about;

 private:
  void start_guard(launcher::Create request, int connection);
  void ask_for_guard(const launcher::Request& request, int connection);
  std::shared_ptr<Round> enqueue(Round round);
  void advance();
  void tick();
  void watch_services();
  void on_guard_started(const launcher::Reply& reply, std::vector<base::Fd> fds);
  void receive();
  void on_report(const guard::Report& report);
  void lose_guard(const Error& error);
  void cover(const std::vector<std::string>& paths);
  void on_cover_reply(const launcher::Reply& reply, std::vector<base::Fd> fds);
  void on_renewal();
  void finish(std::optional<Error> error = {});

  Helpers& helpers_;
  Log& log_;
  /// It is null if there is no sandbox.
  Backing* backing_ = nullptr;
  std::string workspace_;
  bool staged_;
  bool git_;
  bool guarded_;
  bool repository_above_ = false;
  std::vector<meter::Room> rooms_;
  loop::Subscription starting_guard_;
  /// For the request to cover, and then for the process that does it.
  loop::Subscription covering_;
  loop::Watch guard_;
  std::optional<Error> guard_error_;
  std::unique_ptr<InitLink> renewal_;

  std::deque<std::shared_ptr<Round>> rounds_;
  enum class Step : std::uint8_t { kIdle, kAwaitingGuard, kInspecting, kCovering } step_ = Step::kIdle;
  loop::Timer ticker_;
  loop::Timer watcher_;
  std::vector<std::string> untold_;
  std::vector<std::string> barred_;
  int ticks_ = 0;
  std::size_t users_ = 0;
  bool services_ = false;
  /// Nothing has run since the last inspection began.
  bool quiet_ = true;
  bool trusts_next_ = false;
  /// The round that began at the claim, until its task asks for it.
  std::shared_ptr<Round> first_round_;
  /// Its report is not read before the claim has succeeded.
  loop::Subscription awaiting_claim_;
  bool report_waits_ = false;
};

}  // namespace pinfold::supervisor
