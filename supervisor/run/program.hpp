// What differs between the things that a command can run. This one is a `command` or an `argv`;
// supervisor/code/ has the interpreters.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "supervisor/run/classify.hpp"
#include "supervisor/run/output_pump.hpp"
#include "supervisor/run/spawn.hpp"
#include "supervisor/sandbox/pool.hpp"

namespace pinfold::supervisor {

class Program {
 public:
  Program(const policy::Plan& plan, const base::Filter& deny_writes, loop::Effort effort)
      : plan_(plan), deny_writes_(deny_writes), effort_(effort) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  /// What the pool may start ahead for it.
  virtual loop::Task<std::optional<Warmup>> warmup(const Pool::Order& /*order*/) { co_return std::nullopt; }

  // The steps of the run, in order.

  /// Gets ready to start, and says on which channel. That is null if the call is cancelled.
  virtual loop::Task<InitLink*> prepare(Lease& lease) {
    co_await loop::offload(effort_, [this] { files_ = command_files(plan_, deny_writes_); });
    co_return co_await lease.open_task();
  }
  /// Whether it is one of its sandbox's residents already.
  [[nodiscard]] virtual bool is_resident() const { return false; }
  /// Returns nothing if init certainly did not get the request. Output from before the call goes to `pumps`.
  virtual std::optional<Pipes> start(InitLink& init, const SpawnOptions& options,
                                     std::array<OutputPump, 2>& /*pumps*/) {
    return spawn_on(init, plan_, std::move(files_), options);
  }
  /// Whether it is done although its process stays.
  [[nodiscard]] virtual bool done() const { return false; }
  /// What to add to its timeout.
  [[nodiscard]] virtual double extra_seconds() const { return 0; }
  /// How init is to hold a deadline that is `seconds` away.
  [[nodiscard]] virtual init::Deadline deadline_for_init(double seconds) const {
    return {.microseconds = static_cast<std::uint64_t>(std::clamp(seconds, 0.0, loop::kForever) * 1e6)};
  }
  /// Tries to end it and keep its process. Returns whether that worked.
  virtual loop::Task<bool> interrupt(InitLink& /*init*/) { co_return false; }
  /// Once `start` has been called, this is too, even after a failure. `kept` says that its process stays.
  virtual loop::Task<void> finish(Observed& /*observed*/, bool /*kept*/) { co_return; }
  /// Lets go of the sandbox. It may take over the pipes that are still open.
  virtual void leave(std::array<base::Fd, 2>& /*pipes*/) {}
  virtual void add_to(ExecResult& /*result*/) {}

  /// `done` or `extra_seconds` may have changed.
  loop::Signal changed;

 protected:
  const policy::Plan& plan_;
  const base::Filter& deny_writes_;
  loop::Effort effort_;
  SpawnFiles files_;
};

}  // namespace pinfold::supervisor
