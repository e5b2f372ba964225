// A sandbox's link to its pinfold-recorder, and the records of what that sees. Each process is laid to the
// command whose reaper it descends from. What belongs to none, as a service does, is recorded under the
// sandbox.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <string>

#include "policy/policy.hpp"
#include "supervisor/sandbox/activity.hpp"
#include "supervisor/sandbox/init_link.hpp"

namespace pinfold::supervisor {

class Sandbox;

class Recording {
 public:
  struct Command {
    /// It goes into each of its records.
    Json about;
    /// It is set just before the command is sent there.
    const InitLink* init = nullptr;
    Activity activity{};
    /// Why some of what it did may be missing.
    std::string incomplete{};
  };

  /// So much of a shell's stdin is recorded. More is kept until then, so that a secret at the cut is still
  /// whole when it is redacted.
  static constexpr std::size_t kShellInputBytes = 64 << 10;
  static constexpr std::size_t kKeptInputBytes = kShellInputBytes + (16 << 10);

  explicit Recording(Sandbox& sandbox) : sandbox_(sandbox) {}

  /// Call this once the sandbox's covers are in place. Throws if the command could not be recorded.
  loop::Task<std::shared_ptr<Command>> begin(Json about, policy::Recorded wanted);
  /// Call this once it has ended. `input` is the start of the `input_bytes` that its stdin took.
  loop::Task<void> finish(std::shared_ptr<Command> command, std::string input, std::uint64_t input_bytes);
  /// Call this when covers have been renewed, as what is running may use the new ones.
  loop::Task<void> watch_new_mounts();
  /// Records what the services have done.
  loop::Task<void> finish_services();

 private:
  /// Returns false if no answer came.
  loop::Task<bool> ask(recorder::Request request);
  void start();
  void send_requests();
  void receive();
  void lay_to_commands();
  void lose(const std::string& reason);
  void write_news();
  loop::Task<void> write(Command& command, Json more = Json::object());

  Sandbox& sandbox_;
  loop::Subscription starting_;
  loop::Watch channel_;
  std::deque<recorder::Request> unsent_;
  recorder::Watch watched_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
  std::uint64_t losses_ = 0;
  std::string why_lost_;
  loop::Signal changed_;

  std::string workspace_;
  /// Shared with each command's deleter, as a command may outlast this.
  std::shared_ptr<std::list<Command*>> commands_ = std::make_shared<std::list<Command*>>();
  Command services_;
  loop::Clock::time_point services_since_ = loop::Clock::now();
  /// These wait for a command that has not said yet which reaper is its.
  std::vector<recorder::Opened> unclaimed_;
  loop::Timer news_timer_;
  bool news_due_ = false;
};

}  // namespace pinfold::supervisor
