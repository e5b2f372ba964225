// One `exec` call, from its plan to its result. Written once, against a channel to init or to a reaper, for
// every back end and for fresh and lasting sandboxes alike.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "supervisor/codeact/code_run.hpp"
#include "supervisor/exec/job.hpp"
#include "supervisor/exec/output_pump.hpp"
#include "supervisor/exec/report.hpp"

namespace pinfold::supervisor {

class Execution final : public Job {
 public:
  /// Throws if the policy refuses it.
  Execution(Services& services, Requester& requester, ExecRequest request, Step step = {});
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() override;

  /// Throws if the command was refused, and then it was never started.
  loop::Task<ExecResult> run();

  void stop(Status status) override;
  void resume() override;
  StdinFeed* open_stdin() override { return plan_.request.stdin_open ? &stdin_ : nullptr; }
  /// False if it is not running.
  bool signal(int number);
  /// Throws unless it has a terminal.
  void resize(TtySize size);
  /// After `run` has thrown: the result, if it was only withheld as the log could not take its record.
  std::optional<ExecResult> withheld;
  /// Its line in `server.status`.
  Json status();

 private:
  /// Also finds `lasting_`.
  policy::Plan decide(ExecRequest request);
  /// The members of a record that name its sandbox.
  [[nodiscard]] Json place_record() const;
  /// Null if stopped.
  loop::Task<InitLink*> get_fresh_sandbox();
  loop::Task<void> await_built();
  /// The reaper of the request's context, which is started unless it is running. Null if stopped.
  loop::Task<InitLink*> get_context();
  loop::Task<void> run_on(InitLink& init);
  void dispatch(InitLink& init);
  /// Once init has said that the command runs, takes any terminal that came with that.
  void notice_start(InitLink& init);
  Egress* egress() { return lasting_ ? lasting_->egress() : egress_.get(); }

  /// With the time that its tools have waited for approval.
  policy::Deadline deadline();
  /// The same, for init to hold. With `restart`, this call begins in a process that is running already.
  init::Deadline deadline_for_init(bool restart);
  /// Until `over`, a stop or the deadline.
  loop::Task<void> await_end(InitLink& init, std::function<bool()> over);
  /// Takes the end of code in a context.
  void end_in_context(InitLink& reaper, bool stays, bool stopped);
  /// Whether nothing else is running in its lasting sandbox.
  bool is_alone();
  /// Whether the code could be ended without ending its context.
  loop::Task<bool> interrupt(InitLink& reaper);
  /// Its covers, and its way to the proxy.
  loop::Task<void> equip_fresh_sandbox(InitLink& init);
  /// Adds a notice if the output shows that git met its read-only files.
  void explain_read_only_git();
  /// Keeps the pipes for the context's next call, or has init drain them.
  void leave_sandbox(OutputPump::Output& out, OutputPump::Output& err);
  /// For when init could not end the command's processes.
  loop::Task<void> end_by_force();
  Reading read_counters() { return lasting_ ? lasting_->read() : fresh_->sandbox.read(); }
  ExecResult report(OutputPump::Output out, OutputPump::Output err);

  /// Null for a fresh sandbox.
  std::shared_ptr<Lasting> lasting_;
  /// Kept until it is approved.
  ExecRequest request_;
  policy::Plan plan_;
  std::optional<Fresh::Kind> kind_;
  std::unique_ptr<Fresh> fresh_;
  /// Of a fresh sandbox with an allow-list.
  std::unique_ptr<Egress> egress_;
  /// From its dispatch to its end.
  InitLink* running_on_ = nullptr;
  loop::Clock::time_point start_;
  double credit_ = 0;
  bool start_noticed_ = false;
  bool resized_since_dispatch_ = false;
  TtySize tty_size_ = request_.tty_size.value_or(TtySize{});
  loop::Timer refill_;
  Step step_;
  std::optional<Context::Use> context_;
  std::optional<ContextInfo> context_info_;
  /// Unless the context has it.
  std::optional<CodeChannel> channel_;
  std::optional<CodeRun> code_;
  StdinFeed stdin_;
  OutputPump stdout_;
  OutputPump stderr_;
  Observed observed_;
  std::list<Execution*>::iterator listed_;
  loop::Clock::time_point arrival_ = loop::Clock::now();
  bool awaiting_approval_ = false;
  /// The redacted start of what it runs, once that has been asked for.
  std::optional<std::string> summary_;
};

}  // namespace pinfold::supervisor
