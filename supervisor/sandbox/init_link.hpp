// The supervisor's end of a channel to init. Init is taken to be hostile: it gets to say each thing once and
// in order, and anything else closes the channel.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/channel.hpp"
#include "isolation/init_messages.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/counters.hpp"

namespace pinfold::supervisor {

/// What init has said so far.
struct InitState {
  bool ready = false;
  bool landlock = false;
  std::string git_folder;
  std::string start_folder;
  bool started = false;
  /// As in `init::Started`.
  std::int32_t reaper = 0;
  std::optional<base::Fault> failed;
  std::optional<init::StartFailed> start_failed;
  std::optional<init::Ended> ended;
  std::optional<init::Transferred> transferred;
  /// How many of the halts that were asked for are still to be confirmed, and whether all so far were clean.
  int halts_owed = 0;
  bool halted_cleanly = true;
  /// At the last halt, some killed process was waiting in the kernel.
  bool stuck = false;
  /// What it last answered to `AskIfEmpty`.
  bool empty = false;
  /// How many times it has still to answer `AskForEvidence`, and its last answer.
  int evidence_owed = 0;
  init::Evidence evidence;
  bool closed = false;
  /// It was init that closed the channel, which it does only by ending.
  bool hung_up = false;
  /// The start of what it wrote in place of a message, as it does when it fails.
  std::string last_words;

  /// Nothing more will be said.
  [[nodiscard]] bool settled() const { return failed || start_failed || ended || transferred || closed; }
};

/// The answer to a request for sockets.
struct Sockets {
  init::Event event;
  std::vector<base::Fd> fds;
};

class InitLink {
 public:
  /// A reaper's channel is `ready` from the start.
  InitLink(base::Fd channel, bool ready);
  InitLink(const InitLink&) = delete;
  InitLink& operator=(const InitLink&) = delete;

  [[nodiscard]] const InitState& state() const { return state_; }
  /// Those of the sandbox's cgroup.
  Counters& counters() { return counters_; }
  /// What came with a container's `Ready`, or with `Started`, once.
  base::Fd take_descriptor() { return std::move(descriptor_); }
  /// A second descriptor of the channel, for a reaper that serves a later call too.
  [[nodiscard]] base::Fd copy_channel() const;
  /// False if init certainly did not get it.
  bool send(const init::Request& request, const std::vector<int>& fds = {});
  /// For a request that is answered on a channel of its own. Returns the descriptors that come, or throws.
  loop::Task<Sockets> ask_for_sockets(const init::Request& request);
  /// Has `changed` notified when a send that failed may be worth another try.
  void watch_for_room();
  /// Waits for that, or until `limit` or `cancel`.
  loop::Task<void> await_room(loop::Clock::time_point limit, loop::Cancellation* cancel = nullptr);

  loop::Signal changed;

 private:
  void receive();
  bool accept(base::Packet packet);
  bool accept_last_words(std::string_view bytes);

  loop::Watch channel_;
  std::uint64_t times_writable_ = 0;
  InitState state_;
  Counters counters_;
  base::Fd descriptor_;
};

/// Waits for the one `init::Event` that comes on `channel`. Returns its descriptors, or throws its fault.
loop::Task<Sockets> receive_sockets(base::Fd channel);

}  // namespace pinfold::supervisor
