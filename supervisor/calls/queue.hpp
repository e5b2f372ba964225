// Decides which calls run now, which wait, and which are refused. One connection gets at most half of
// everything, so that one whose commands are stuck leaves room for the others.
#pragma once

#include <cstddef>
#include <list>
#include <map>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class Queue {
 public:
  struct Load {
    std::size_t calls = 0;
    std::size_t running = 0;
    std::size_t bytes = 0;
    /// Its results are not being read, so no more are started.
    bool stalled = false;
  };

  /// One call's claim, from its arrival to its end.
  class Place {
   public:
    /// Throws BUSY if there is no room.
    Place(Queue& queue, std::uint32_t caller, Load& connection, std::size_t bytes, bool needs_room);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    /// It does not start while its caller has `most` calls running, on whatever connections.
    void wait_for_turn(std::optional<std::uint64_t> most, loop::Callback on_turn);
    /// Gives up the turn, or the wait for one. The call still counts as in hand.
    void finish();
    [[nodiscard]] bool running() const { return running_; }

   private:
    friend class Queue;
    Queue& queue_;
    Load& caller_;
    Load& connection_;
    std::size_t bytes_;
    std::uint64_t most_ = UINT64_MAX;
    bool running_ = false;
    loop::Callback on_turn_;
  };

  explicit Queue(const Bounds& bounds) : max_running_(bounds.max_running), max_queued_(bounds.max_queued) {}

  /// Starts what may start: first for the caller who has least running, and then oldest first.
  void advance();
  [[nodiscard]] std::size_t running() const { return total_.running; }
  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }

 private:
  std::size_t max_running_;
  std::size_t max_queued_;
  Load total_;
  std::map<std::uint32_t, Load> by_caller_;
  std::list<Place*> waiting_;
};

}  // namespace pinfold::supervisor
