// The way from a call in sandboxed code to the client's tool, and back.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/code/channel.hpp"
#include "supervisor/code/schema.hpp"
#include "supervisor/run/requester.hpp"
#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {

/// A request's tools, by name.
using ToolSet = std::map<std::string, Schema, std::less<>>;

/// Compiles its schema, which can take long. Throws INVALID_REQUEST.
void add_tool(ToolSet& tools, const Tool& tool);
/// The same for all, by workers, or TOO_LARGE. If `cancel` is requested, it returns what it has.
loop::Task<std::shared_ptr<const ToolSet>> compile_tools(const std::vector<Tool>& tools, std::uint32_t owner,
                                                         const loop::Cancellation& cancel);

/// What a command knows of the CodeAct loop that it is part of.
struct Step {
  /// It is empty outside a loop.
  std::string loop;
  std::uint64_t number = 0;
  std::shared_ptr<const ToolSet> tools;

  void emit(Requester& requester, std::string_view type, Json members) const;
};

/// What a command's tool calls need from the rest of the daemon.
struct ToolHost {
  Requester& requester;
  Log& log;
  Refusals& refusals;
  /// Today's, which a reload replaces.
  const policy::Shared& policy;
  /// Asks for approval of the call with this id. Throws if it is rejected, and returns early if it is
  /// cancelled.
  std::function<loop::Task<void>(std::string id, const policy::Profile&, Json details, loop::Cancellation&)>
      confirm;
  /// It is told when the command starts to wait for the client's tools, and when it stops.
  std::function<void(bool)> set_waiting;
};

/// Those of one command.
class ToolCalls {
 public:
  /// Calls fail once `command` is cancelled. `changed` is notified when `ready` or `approval_seconds` may
  /// have changed.
  ToolCalls(const ToolHost& host, const policy::Plan& plan, std::string exec, const Step& step,
            CodeChannel& channel, const loop::Cancellation& command, const loop::Signal& changed)
      : host_(host),
        plan_(plan),
        exec_(std::move(exec)),
        step_(step),
        channel_(channel),
        command_(command),
        changed_(changed) {}

  [[nodiscard]] bool ready() const;
  /// Starts serving the call in `message`, which took `bytes`.
  void take(ParsedLine message, std::size_t bytes);
  /// Fails the calls in flight, and any later ones.
  void close() { closing_.request(Status::kCancelled); }
  /// Await this before it is destroyed.
  loop::Task<void> await_none();
  /// What to add to the timeout: the time spent waiting for approvals, up to one approval's timeout in all.
  [[nodiscard]] double approval_seconds() const;

 private:
  struct Call {
    /// The code's own id for it, and the log's.
    Json number;
    std::string id;
    std::string name;
    Json arguments;
    loop::Effort effort;
    /// It is 1 for the first.
    std::uint64_t count = 0;
  };

  loop::Task<void> serve(ParsedLine message, std::size_t bytes);
  void check_open() const;
  /// Goes by today's policy. Returns the profile if that wants the call confirmed.
  [[nodiscard]] const policy::Profile* check_allowed(const Call& call) const;
  loop::Task<void> check_arguments(Call& call, const ParsedLine& message);
  loop::Task<void> get_approval(const Call& call);
  loop::Task<Json> ask_client(Call& call);
  loop::Task<void> answer(const Call& call, Json reply);
  loop::Task<void> refuse(const Call& call, Error error);
  [[nodiscard]] Json record(const Call& call) const;

  const ToolHost& host_;
  const policy::Plan& plan_;
  std::string exec_;
  const Step& step_;
  CodeChannel& channel_;
  const loop::Cancellation& command_;
  const loop::Signal& changed_;
  loop::Cancellation closing_;
  /// A schema checks one value at a time.
  std::shared_ptr<loop::Turnstile> checking_ = std::make_shared<loop::Turnstile>();
  std::uint64_t count_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t with_client_ = 0;
  std::size_t confirming_ = 0;
  loop::Clock::time_point confirming_since_;
  double confirmed_seconds_ = 0;
};

}  // namespace pinfold::supervisor
