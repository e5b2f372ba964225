// Decides which calls run now, which wait, and which are refused. One connection gets at most half of
// everything, so that one whose commands are stuck leaves room for the others.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class Queue {
 public:
  /// What the daemon, one caller or one connection has in hand.
  struct Load {
    std::size_t calls = 0;
    std::size_t bytes = 0;
    std::size_t running = 0;
    /// These run too, on turns that other calls have lent.
    std::size_t borrowed = 0;
    std::uint64_t turns_ended = 0;
    /// Its results are not being read, so no more are started.
    bool stalled = false;
    /// Its commands may run for good, so a call that only they hold up is refused and not left waiting.
    bool detached = false;
  };

  /// One call's claim, from its arrival to its end.
  class Slot {
   public:
    /// Throws BUSY if there is no room. A call that makes room, such as a stop, may go a little beyond the
    /// bounds.
    Slot(Queue& queue, std::uint32_t caller, Load& connection, std::size_t bytes, bool needs_room = true);
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot();

    /// It does not start while its caller has `most` calls running, on whatever connections.
    void ask_for_turn(std::optional<std::uint64_t> most);
    /// Gives up the turn, or the wait for one. The call still counts as in hand.
    void finish();
    /// While a command waits for a tool, a later call on its connection may run in its place. The tool may
    /// have made that call, and then neither could end without the other.
    void set_lending(bool lending);

    /// Says that it has tools, and so may come to lend.
    void expect_to_lend() { may_lend_ = true; }

    [[nodiscard]] bool running() const { return running_; }
    /// Whether its connection's own calls have all the turns that it could get.
    [[nodiscard]] bool held_up_by_own() const;
    [[nodiscard]] const Load& connection() const { return connection_; }

    /// It has got its turn.
    loop::Signal changed;

   private:
    friend class Queue;

    [[nodiscard]] std::array<Load*, 3> loads() const { return {&queue_.total_, &caller_, &connection_}; }
    [[nodiscard]] bool within_profile() const { return caller_.running + caller_.borrowed < most_; }

    Queue& queue_;
    Load& caller_;
    Load& connection_;
    std::size_t bytes_;
    /// Calls are numbered as they arrive.
    std::uint64_t arrival_;
    std::uint64_t most_ = UINT64_MAX;
    bool running_ = false;
    bool may_lend_ = false;
    /// While it lends: the last call that had arrived when it began to.
    std::uint64_t lends_after_ = 0;
    Slot* lender_ = nullptr;
    Slot* borrower_ = nullptr;
  };

  explicit Queue(const Bounds& bounds) : max_running_(bounds.max_running), max_queued_(bounds.max_queued) {}

  /// Starts what may start: first for the caller who has least running, and then oldest first.
  void advance();

  /// From now on only a call that makes room is taken.
  void close() { closed_ = true; }

  [[nodiscard]] std::size_t running() const { return total_.running; }
  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }

 private:
  [[nodiscard]] Slot* next_in_turn() const;
  [[nodiscard]] Slot* borrower_for(const Slot& lender) const;
  void start(Slot& slot, Slot* lender);

  std::size_t max_running_;
  std::size_t max_queued_;
  bool closed_ = false;
  std::uint64_t arrivals_ = 0;
  Load total_;
  std::map<std::uint32_t, Load> by_caller_;
  std::list<Slot*> waiting_;
  std::list<Slot*> lending_;
};

}  // namespace pinfold::supervisor
