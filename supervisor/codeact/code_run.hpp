// One piece of code, from its sending to what it says of its own end.
#pragma once

#include <optional>
#include <string>

#include "supervisor/codeact/code_report.hpp"
#include "supervisor/codeact/tools.hpp"

namespace pinfold::supervisor {

class CodeRun {
 public:
  /// Sends the code. `on_change` is called when any of the members below may have changed.
  CodeRun(Services& services, Requester& requester, const policy::Plan& plan, const std::string& exec,
          const Step& step, CodeChannel& channel, const loop::Callback& on_change);
  CodeRun(const CodeRun&) = delete;
  CodeRun& operator=(const CodeRun&) = delete;
  ~CodeRun();

  [[nodiscard]] bool stays() const { return report_.stays; }
  [[nodiscard]] bool busy() const { return report_.busy; }
  [[nodiscard]] std::optional<double> ended_at() const { return report_.ended_at; }
  [[nodiscard]] bool raised() const { return report_.exception.has_value(); }
  ToolCalls& tools() { return tools_; }
  void resume() {
    if (channel_ != nullptr) channel_->resume();
  }

  /// Takes its last words, and leaves the channel.
  void finish();
  void add_to(ExecResult& result);

 private:
  void hear(ParsedLine message, std::string_view line);

  CodeChannel* channel_;
  loop::Callback on_change_;
  ToolCalls tools_;
  CodeReport report_;
};

}  // namespace pinfold::supervisor
