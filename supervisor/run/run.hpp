// One command's life in a sandbox, from its spawn until none of its processes can act. It is written once,
// for every back end, for fresh and lasting sandboxes, and for every kind of program.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "supervisor/run/program.hpp"
#include "supervisor/run/stdin_feed.hpp"

namespace pinfold::supervisor {

/// What a client can do to a command. They exist from its arrival, so that nothing that follows it is too
/// early.
class Controls {
 public:
  Controls(const ExecRequest& request, const loop::Cancellation& cancel);

  /// Null unless it has `stdin_open`.
  StdinFeed* open_stdin() { return stdin_open_ ? &stdin_ : nullptr; }
  /// Returns false if it is not running.
  bool signal(int number);
  /// Throws unless it has a terminal.
  void resize(TtySize size);

 private:
  friend class Run;

  const loop::Cancellation& cancel_;
  StdinFeed stdin_;
  bool stdin_open_;
  std::optional<TtySize> tty_size_;
  bool resized_ = false;
  // These two are set from its dispatch to its end.
  InitLink* running_on_ = nullptr;
  const OutputPump* screen_ = nullptr;
};

/// A command that is over. `result` lacks its id and its output, which may be too large to be made yet.
struct Outcome {
  ExecResult result;
  std::array<Output, 2> outputs;
  /// The body's lines on its change set.
  std::string changes{};
};

class Run {
 public:
  Run(const policy::Plan& plan, Program& program, Controls& controls, Requester& requester,
      loop::Cancellation& cancel, ArtifactStore& store);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  /// `lease` may be null if the call is cancelled. Throws if the command was refused, and then it never
  /// started.
  loop::Task<Outcome> run(Lease* lease);

 private:
  loop::Task<void> run_on(Lease& lease, InitLink& init);
  /// Returns whether its process stays for another call.
  loop::Task<bool> start_and_await_end(Lease& lease, InitLink& init);
  /// Throws if the sandbox's disk cannot take this command.
  loop::Task<void> begin_metering(Sandbox& sandbox);
  /// Throws if the policy has the command recorded, and that cannot be done.
  loop::Task<void> begin_recording(Lease& lease);
  void record_blocked(Lease& lease);
  [[nodiscard]] bool must_stop_for_disk() const { return disk_use_ && !disk_use_->stop_notice.empty(); }
  void dispatch(Lease& lease, InitLink& init);
  void notice_start(InitLink& init);
  /// Waits until `over`, a cancellation or the deadline.
  loop::Task<void> await(InitLink& init, loop::Condition over);
  void leave(Lease& lease, std::array<base::Fd, 2> pipes);

  [[nodiscard]] policy::Deadline deadline() const;
  [[nodiscard]] double elapsed() const { return loop::seconds_of(loop::Clock::now() - start_); }
  [[nodiscard]] std::string_view first_input() const {
    return plan_.request.stdin_data ? *plan_.request.stdin_data : std::string_view();
  }

  const policy::Plan& plan_;
  Program& program_;
  Controls& controls_;
  Requester& requester_;
  loop::Cancellation& cancel_;
  std::array<OutputPump, 2> pumps_;
  Observed observed_;
  /// Both are null on the native back end.
  DiskMeter* meter_ = nullptr;
  DiskMeter::Use disk_use_;
  std::shared_ptr<Recording::Command> recorded_;
  loop::Clock::time_point start_;
  /// What init has been told to add to the timeout.
  double extra_seconds_ = 0;
  bool start_noticed_ = false;
};

/// Adds the streams and the body to the outcome's result. A long body is saved for `owner`.
loop::Task<ExecResult> render(Outcome outcome, const policy::Plan& plan, ArtifactStore& store,
                              std::uint32_t owner);
/// About how many bytes that goes through.
std::size_t bytes_to_render(const Outcome& outcome);

}  // namespace pinfold::supervisor
