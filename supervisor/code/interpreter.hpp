// Running `code`: an interpreter with our loader, which is started for the call or was started ahead by the
// pool.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "supervisor/code/templates.hpp"
#include "supervisor/code/tools.hpp"
#include "supervisor/run/program.hpp"

namespace pinfold::supervisor {

class CodeProgram : public Program {
 public:
  /// `exec` is the command's id, and `step` has its tools.
  CodeProgram(const policy::Plan& plan, const base::Filter& deny_writes, loop::Effort effort,
              Templates& templates, ToolHost host, std::string exec, Step step, loop::Cancellation& cancel)
      : Program(plan, deny_writes, effort),
        cancel_(cancel),
        templates_(templates),
        host_(std::move(host)),
        exec_(std::move(exec)),
        step_(std::move(step)) {}

  loop::Task<std::optional<Warmup>> warmup(const Pool::Order& order) override;
  loop::Task<InitLink*> prepare(Lease& lease) override;
  std::optional<Pipes> start(InitLink& init, const SpawnOptions& options,
                             std::array<OutputPump, 2>& pumps) override;
  [[nodiscard]] double extra_seconds() const override { return tools_ ? tools_->approval_seconds() : 0; }
  loop::Task<void> finish(Observed& observed, bool kept) override;
  void add_to(ExecResult& result) override;

 protected:
  /// Makes the first message; and unless the interpreter is running, what starts it.
  loop::Task<void> prepare_code();

  loop::Cancellation& cancel_;
  std::shared_ptr<CodeChannel> channel_;
  /// Those of an interpreter that is running already.
  std::optional<Pipes> running_;
  CodeReport report_;

 private:
  /// Chooses to start an interpreter now: from a template if there is one.
  void start_anew();
  [[nodiscard]] SpawnFiles files_to_start() const;
  loop::Task<void> listen();
  loop::Task<void> take(loop::Line line);

  Templates& templates_;
  /// It is null if only a cold start will do.
  std::shared_ptr<const Recipe> recipe_;
  /// The template that the interpreter comes from, if any.
  Templates::Image image_;
  /// It is set if the interpreter waits for its folder and variables.
  std::optional<std::string> start_folder_;
  /// The ends of an interpreter that init is to replace. If they closed first, its end would pass for the
  /// code's.
  std::pair<std::shared_ptr<CodeChannel>, Pipes> replaced_;
  ToolHost host_;
  std::string exec_;
  Step step_;
  std::string first_message_;
  /// It is null unless the call has outputs.
  std::shared_ptr<ShownOutputs> outputs_;
  std::optional<ToolCalls> tools_;
  loop::Cancellation stop_listening_;
  bool listening_ = false;
};

}  // namespace pinfold::supervisor
