// The way from a call in sandboxed code to the client's tool, and back.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/codeact/channel.hpp"
#include "supervisor/codeact/schema.hpp"
#include "supervisor/exec/confirmation.hpp"

namespace pinfold::supervisor {

/// A request's tools, by name.
using ToolSet = std::map<std::string, Schema, std::less<>>;
/// Throws INVALID_REQUEST.
std::shared_ptr<const ToolSet> compile_tools(const std::vector<Tool>& tools);

/// What an execution knows of the CodeAct loop that it is part of.
struct Step {
  std::string loop;
  std::uint64_t number = 0;
  std::shared_ptr<const ToolSet> tools;

  void emit(Requester& requester, std::string_view type, Json members) const;
};

/// Those of one execution.
class ToolCalls {
 public:
  /// `on_change` is called when `ready` or `approval_seconds` may have changed.
  ToolCalls(Services& services, Requester& requester, const policy::Plan& plan, std::string exec,
            const Step& step, CodeChannel& channel, loop::Callback on_change);
  ToolCalls(const ToolCalls&) = delete;
  ToolCalls& operator=(const ToolCalls&) = delete;

  [[nodiscard]] bool ready() const;
  void take(ParsedLine message);
  /// Later calls fail.
  void stop_taking() { closed_ = true; }
  /// So do those in flight.
  void close();
  /// What to add to the timeout: the time spent waiting for approvals, up to one approval's timeout in all.
  [[nodiscard]] double approval_seconds() const;

 private:
  struct Call {
    /// The code's own for it, and the log's.
    Json number;
    std::string id;
    std::string name;
    Json arguments;
    /// 1 for the first.
    std::uint64_t count = 0;
    bool sent = false;
    std::optional<Confirmation> confirmation;
    std::optional<Asking> asking;
  };
  using Place = std::list<Call>::iterator;

  /// By today's policy. Returns the profile if that wants the call confirmed.
  [[nodiscard]] const policy::Profile* check_allowed(const Call& call) const;
  void check_arguments(Call& call, const ParsedLine& message) const;
  void confirm(Place call, const policy::Profile& profile);
  void end_confirmation(Call& call);
  void send(Place call);
  void answer(Place call, const Json& reply);
  void refuse(Place call, const Error& error);
  [[nodiscard]] Json record(const Call& call) const;

  Services& services_;
  Requester& requester_;
  const policy::Plan& plan_;
  std::string exec_;
  const Step& step_;
  CodeChannel& channel_;
  loop::Callback on_change_;
  std::list<Call> calls_;
  std::uint64_t count_ = 0;
  bool closed_ = false;
  std::size_t confirming_ = 0;
  loop::Clock::time_point confirming_since_;
  std::chrono::duration<double> confirmed_for_{};
};

}  // namespace pinfold::supervisor
