// The CodeAct loop: a model writes code, the daemon runs it, and the code calls the client's tools.
// docs/codeact.md has each member.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/request.hpp"

namespace pinfold {

// BEGIN GENERATED structs: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
struct Message {
  /// One of "system", "user", "assistant".
  std::string role{};
  std::string content{};
};

struct CodeActRequest {
  std::string task{};
  /// With `code`: the functions on the host that it can call.
  std::vector<Tool> tools{};
  /// Send each outcome back to the model. Otherwise the first that succeeds is the answer.
  bool react = false;
  /// Turns of the model. Unset: 20.
  std::optional<std::uint64_t> max_steps{};
  /// For each piece of code. Unset: 8.
  std::optional<double> command_timeout_seconds{};
  /// For the whole loop.
  std::optional<double> deadline_unix{};
  /// Added to the default prompt.
  std::optional<std::string> instructions{};
  /// In place of the default prompt.
  std::optional<std::string> system_prompt{};
  std::map<Language, std::string> interpreters{};
  /// Where and how the code runs. Only its members from `sandbox` to `env` are used, and `max_tool_calls`,
  /// `context`, `capture`, `body_limits`, `labels`, `permit` and `home`. With no `sandbox`, one lasts for the
  /// loop.
  ExecRequest place{};
};

struct CodeActResult {
  std::string id{};
  CodeActStatus status = CodeActStatus::kUnrecognised;
  /// Only if it completed.
  std::optional<std::string> output{};
  /// If the output is a value of the code's: that, as JSON text.
  std::optional<std::string> result{};
  /// How many replies the model gave.
  std::uint64_t steps = 0;
  /// Why it did not complete.
  std::optional<std::string> error{};
  /// As it came over the wire.
  std::string json{};
  /// Each default limit that this host cannot enforce, with the remedy.
  std::vector<std::string> warnings{};
};
// clang-format on
// END GENERATED

/// From the conversation to the model's next reply. It runs on a thread of the client's, as tools do.
using Model = std::function<std::string(const std::vector<Message>&)>;

struct CodeActEvent {
  /// "step.start", "model.reply", "code", "tool.call", "tool.result", "step.end" or "final".
  std::string type;
  std::uint64_t step = 0;
  /// The reply, the code, the tool's arguments, result or error, the feedback, or the output.
  std::string text;
  /// For the two events of a tool.
  std::string tool;
  /// As it came over the wire.
  std::string json;
};

/// These run as `ExecCallbacks` do.
struct CodeActCallbacks {
  std::function<void(const CodeActEvent&)> on_event{};
  std::function<bool(const ApprovalRequest&)> on_approval{};
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
};

}  // namespace pinfold
