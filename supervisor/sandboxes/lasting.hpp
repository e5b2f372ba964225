// A sandbox that outlives its calls: who is in it, and its stops, restarts and end.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/audit/log.hpp"
#include "supervisor/codeact/contexts.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandboxes/egress.hpp"
#include "supervisor/sandboxes/sandbox.hpp"

namespace pinfold::supervisor {

class Requester;

class Lasting : public std::enable_shared_from_this<Lasting> {
 public:
  /// A call that is using the sandbox. A stop interrupts it, and waits for it to leave.
  class Member {
   public:
    /// `on_change` is called when `interrupted`, `admitted` or `first_writer` may have become true.
    /// `writer` stands for the connection if the call writes a file, and is otherwise null.
    Member(std::shared_ptr<Lasting> sandbox, const void* writer, loop::Callback on_change);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    /// One that arrives during a stop waits for its end.
    [[nodiscard]] bool admitted() const { return admitted_; }
    [[nodiscard]] bool interrupted() const { return interrupted_; }
    /// A connection's file writes go one at a time, in the order sent, so that chunks need not wait for each
    /// other's replies.
    [[nodiscard]] bool first_writer() const;
    /// No other call has been in the sandbox at the same time.
    [[nodiscard]] bool alone() const { return alone_; }

   private:
    friend class Lasting;
    std::shared_ptr<Lasting> sandbox_;
    const void* writer_;
    loop::Callback on_change_;
    bool admitted_;
    bool interrupted_ = false;
    bool alone_ = true;
  };

  Lasting(Helpers& helpers, Log& log, std::string id, policy::Plan plan, int connection);

  /// Throws if it could not be built. Returns early if `give_up` becomes true; `notify` has that looked at.
  loop::Task<void> build(Helpers& helpers, Requester& requester, std::function<bool()> give_up);
  void notify();
  /// Calls `on_idle` once no call has used it for that long.
  void expire_after(double idle_seconds, loop::Callback on_idle);

  /// Throws unless it can take a task.
  void check_usable() const;
  /// A channel to a new reaper. Empty if init has no room for the request now; members hear when it may have.
  base::Fd open_task();
  /// Called for each command: after a stop, it starts the next life. Returns the generation.
  std::uint64_t revive();
  /// Has init drop what services still write to a finished command's pipe.
  void drain(base::Fd pipe);
  Reading read() { return sandbox_.read(); }

  /// Interrupts every member and kills every process, unless `generation` is given and past. Joins a stop
  /// under way.
  void begin_stop(std::optional<std::uint64_t> generation);
  /// The same, and then destroys it.
  void begin_close();
  /// Until the processes are gone; with `drained`, until the members have left too.
  loop::Task<void> await_stop(bool drained);

  /// Records something that no caller asked for.
  void tell(std::string_view type, std::string_view reason);

  /// Null unless it has an allow-list.
  Egress* egress() { return egress_ ? &*egress_ : nullptr; }
  [[nodiscard]] const std::shared_ptr<Safeguards>& safeguards() const { return sandbox_.safeguards(); }
  /// A command has left processes running. That stands until the sandbox is stopped, or found empty.
  void note_services() { has_services_ = true; }
  [[nodiscard]] bool has_services() const { return has_services_; }
  /// How many of the kernel's kills for memory have been laid to some command.
  std::uint64_t& explained_kills() { return explained_kills_; }
  Contexts& contexts() { return contexts_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const policy::Plan& plan() const { return plan_; }
  [[nodiscard]] SandboxInfo info() const;
  /// Seconds for init or a reaper to finish killing. They share the CPU quota with what they kill, so it can
  /// be slow.
  [[nodiscard]] double patience() const;
  [[nodiscard]] bool has_landlock() const { return init_ != nullptr && init_->state().landlock; }

 private:
  static loop::Task<void> halt(std::shared_ptr<Lasting> self);
  loop::Task<void> kill_all(bool quit);
  loop::Task<void> check_workspace();
  void on_change();
  void watch_services();
  void restart_idle_timer();
  void flush_drains();
  void prepare_reaper();
  base::Fd fork_reaper();

  Log& log_;
  std::string id_;
  policy::Plan plan_;
  loop::Wakeup wakeup_;
  Sandbox sandbox_;
  InitLink* init_ = nullptr;
  std::optional<Egress> egress_;
  std::list<Member*> members_;
  Contexts contexts_;
  std::vector<base::Fd> to_drain_;
  base::Fd spare_reaper_;
  std::uint64_t generation_ = 1;
  /// How many stops have run to their end.
  std::uint64_t stops_ = 0;
  std::uint64_t explained_kills_ = 0;
  bool has_services_ = false;
  /// Init was asked whether they have ended, and no call has come since.
  bool asked_if_empty_ = false;
  loop::Timer services_timer_;
  bool stopping_ = false;
  bool killed_ = false;
  bool stopped_ = false;
  bool closing_ = false;
  bool lost_ = false;
  double idle_seconds_ = 0;
  loop::Callback on_idle_;
  loop::Timer idle_timer_;
};

}  // namespace pinfold::supervisor
