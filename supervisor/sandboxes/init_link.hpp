// The supervisor's end of a channel to init. Init is taken to be hostile: it gets to say each thing once and
// in order, and anything else closes the channel.
#pragma once

#include <optional>
#include <vector>

#include "isolation/init_messages.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

/// What init has said so far.
struct InitState {
  bool ready = false;
  bool started = false;
  std::optional<init::Failed> failed;
  std::optional<init::StartFailed> start_failed;
  std::optional<init::Ended> ended;
  bool closed = false;

  /// Nothing more will be said.
  [[nodiscard]] bool settled() const { return failed || start_failed || ended || closed; }
};

class InitLink {
 public:
  InitLink(base::Fd channel, loop::Callback on_change);
  InitLink(const InitLink&) = delete;
  InitLink& operator=(const InitLink&) = delete;

  [[nodiscard]] const InitState& state() const { return state_; }
  /// False if init certainly did not get it.
  bool send(const init::Request& request, const std::vector<int>& fds = {});

 private:
  void receive();
  bool accept(const init::Event& event);

  loop::Watch channel_;
  loop::Callback on_change_;
  InitState state_;
};

}  // namespace pinfold::supervisor
