// One `exec` call, from its plan to its result. Written once, against init's channel, for every back end.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervisor/exec/output_pump.hpp"
#include "supervisor/exec/report.hpp"
#include "supervisor/exec/requester.hpp"
#include "supervisor/exec/stdin_feed.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandboxes/sandbox.hpp"
#include "supervisor/services.hpp"

namespace pinfold::supervisor {

class Execution {
 public:
  /// Throws BUSY if the queue has no room for `request_bytes` more.
  Execution(Services& services, Requester& requester, Queue::Load& load, policy::Plan plan,
            std::size_t request_bytes);

  /// Throws if the command was refused, and then it was never started.
  loop::Task<ExecResult> run();

  /// Ends the call with this status, unless it has another by then.
  void stop(Status status);
  /// The client has caught up.
  void resume_output();
  /// Null unless the request had `stdin_open`.
  StdinFeed* open_stdin() { return plan_.request.stdin_open ? &stdin_ : nullptr; }
  /// Answers the writes that are still waiting.
  void abandon_stdin() { stdin_.abandon(); }
  [[nodiscard]] const std::string& id() const { return id_; }

 private:
  loop::Task<void> get_approval();
  loop::Task<void> get_turn();
  loop::Task<void> get_sandbox();
  loop::Task<void> run_in(Sandbox& sandbox);
  /// Waits for a step before the spawn. False if it took over `patience` seconds, and nothing else
  /// intervened.
  loop::Task<bool> before_spawn(std::function<bool()> done, double patience);
  void dispatch(InitLink& init);
  ExecResult report(OutputPump::Output out, OutputPump::Output err);
  [[nodiscard]] bool stopped() const { return observed_.stopped_as.has_value(); }

  Services& services_;
  Requester& requester_;
  policy::Plan plan_;
  std::string id_;
  /// `deadline_unix`, fixed on arrival so that a change of the wall clock does not move it.
  std::optional<loop::Clock::time_point> task_end_;
  loop::Wakeup wakeup_;
  Queue::Place place_;
  bool answered_ = false;
  std::optional<std::string> rejection_;
  std::optional<Sandbox> sandbox_;
  StdinFeed stdin_;
  OutputPump stdout_;
  OutputPump stderr_;
  Observed observed_;
  /// The command is over, so a later `stop` is not its cause.
  bool concluded_ = false;
};

}  // namespace pinfold::supervisor
