// Running `code` in a context: an interpreter that lasts between calls, in one lasting sandbox.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "supervisor/code/interpreter.hpp"

namespace pinfold::supervisor {

struct Context;

/// One call's place in line for the context that its request names. A context serves one call at a time.
struct ContextTurn {
  /// Throws BUSY if the sandbox has too many contexts.
  ContextTurn(Sandbox& sandbox, const ExecRequest& request);

  std::shared_ptr<Context> context;
  loop::Turnstile::Place place;
};

class ContextProgram final : public CodeProgram {
 public:
  /// `turn` is at the front of its line, unless the call is cancelled. The other arguments are a
  /// `CodeProgram`'s.
  template <class... Arguments>
  explicit ContextProgram(std::unique_ptr<ContextTurn> turn, Arguments&&... arguments)
      : CodeProgram(std::forward<Arguments>(arguments)...), turn_(std::move(turn)) {}

  loop::Task<InitLink*> prepare(Lease& lease) override;
  [[nodiscard]] bool is_resident() const override { return running_.has_value(); }
  std::optional<Pipes> start(InitLink& init, const SpawnOptions& options,
                             std::array<OutputPump, 2>& pumps) override;
  [[nodiscard]] bool done() const override { return report_.stays; }
  [[nodiscard]] init::Deadline deadline_for_init(double seconds) const override;
  loop::Task<bool> interrupt(InitLink& reaper) override;
  loop::Task<void> finish(Observed& observed, bool kept) override;
  void leave(std::array<base::Fd, 2>& pipes) override;
  void add_to(ExecResult& result) override;

 private:
  std::unique_ptr<ContextTurn> turn_;
  const Lease* lease_ = nullptr;
  /// It is set once the code has been sent.
  std::optional<ContextInfo> info_;
  loop::Clock::time_point start_;
  std::uint64_t dropped_between_calls_ = 0;
};

}  // namespace pinfold::supervisor
