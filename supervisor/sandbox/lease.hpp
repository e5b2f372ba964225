// One call's use of a sandbox. A stop of the sandbox cancels the call, and waits for its lease to end.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/sandbox/sandbox.hpp"

namespace pinfold::supervisor {

class Requester;

class Lease {
 public:
  /// Throws unless the sandbox can take a task.
  Lease(std::shared_ptr<Sandbox> sandbox, loop::Cancellation& cancel);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Each of these four returns at once if the call is cancelled, and throws if it is refused.

  /// A call that arrives during a stop or a snapshot waits for its end. If the sandbox sleeps, it is built
  /// for whoever is at the other end of `connection`.
  loop::Task<void> await_admission(std::function<int()> connection);
  /// Has the sandbox's covers renewed, and a staged view brought up to date. After a task that `changes`
  /// files, call `check_workspace`, and then `take_changes`. If the workspace does not answer for
  /// `timeout_seconds`, the call has timed out.
  loop::Task<void> secure(bool changes, double timeout_seconds = loop::kForever);
  /// A channel to a new reaper of a lasting sandbox.
  loop::Task<base::Fd> open_reaper();
  /// Whom to give the task: a fresh sandbox's init, or else a reaper, which is a new one unless its channel
  /// is `kept` from an earlier task. It is null if the call is cancelled.
  loop::Task<InitLink*> open_task(base::Fd kept = {});

  /// For when a command's processes could not be ended alone. No result may leave while one could still be
  /// acting.
  loop::Task<void> end_by_force();
  /// Takes what a command has left behind: processes, and the pipes that they still hold.
  void leave_behind(bool processes, std::array<base::Fd, 2> pipes);
  /// Cancelling does not cut this short, as nothing that the host would run may be left when the reply is
  /// sent.
  loop::Task<void> check_workspace();
  /// Makes a change set, if the sandbox is staged and a task may have changed it. `call` is the id of that
  /// task's records.
  loop::Task<TakenChanges> take_changes(std::string call);

  [[nodiscard]] Sandbox& sandbox() const { return *sandbox_; }
  /// It is past `await_admission`, or has a sandbox that was built for it.
  [[nodiscard]] bool admitted() const { return admitted_; }
  /// The whole sandbox is being stopped.
  [[nodiscard]] bool interrupted() const { return interrupted_; }
  /// No other call has been in the sandbox at the same time.
  [[nodiscard]] bool only_call() const { return only_call_; }
  /// Nor is anything else running there, besides that many interpreters of this call's own.
  [[nodiscard]] bool alone(std::size_t own_residents) const;
  /// In a staged sandbox, while its task may change files: the wall clock when its view was renewed.
  [[nodiscard]] std::optional<std::int64_t> view_since() const { return view_since_; }

  /// The members of a record that say which command this is. It needs `command`.
  [[nodiscard]] Json about() const;

  struct Command {
    std::string id;
    std::shared_ptr<const policy::Plan> plan;
    /// Whom to ask about what it does.
    Requester* requester = nullptr;
  };
  /// It is set from just before a command starts.
  std::optional<Command> command;
  /// Whose call it is. A staged sandbox needs to know that, to judge and record its changes.
  std::optional<policy::Caller> caller;
  /// Its command may run for good, as a service does.
  bool background = false;
  /// What the caller should be told about the workspace.
  std::vector<std::string> notices;
  bool from_stock = false;
  /// It gets the sandbox when the lease ends.
  std::function<void(std::shared_ptr<Sandbox>)> give_back;

 private:
  friend class Sandbox;

  void interrupt();
  [[nodiscard]] std::size_t residents_alive() const {
    return sandbox_->residents ? sandbox_->residents->count_alive() : 0;
  }
  loop::Task<void> renew_covers(bool changes, double timeout_seconds);

  std::shared_ptr<Sandbox> sandbox_;
  loop::Cancellation& cancel_;
  std::optional<Safeguards::Use> changing_;
  std::optional<InitLink> reaper_;
  std::optional<std::int64_t> view_since_;
  bool admitted_;
  bool interrupted_ = false;
  bool only_call_ = true;
};

}  // namespace pinfold::supervisor
