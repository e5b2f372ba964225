// What a call holds while it takes time: a slot in the queue, a way to be cancelled, and perhaps a sandbox.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/calls/queue.hpp"
#include "supervisor/run/run.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

struct Job {
  /// Throws BUSY if the queue has no room. It is cancelled whenever `whole` is, unless that is null.
  Job(Queue& queue, Requester& client, Queue::Load& load, std::size_t bytes, const loop::Cancellation* whole,
      bool needs_room = true)
      : requester(client),
        effort{client.caller().uid, bytes},
        cancel(whole),
        slot(queue, client.caller().uid, load, bytes, needs_room) {}

  [[nodiscard]] const policy::Caller& caller() const { return requester.caller(); }
  [[nodiscard]] bool cancelled() const { return cancel.requested(); }

  /// Makes a record that what follows must not happen without.
  loop::Task<void> require(Log& log, std::string_view type, Log::Members members) {
    co_await log.require(type, id, std::move(members), effort);
    // These are in the log now, and can be large.
    for (const char* key : {"command", "argv", "code"}) {
      if (auto large = asked.get_ref<Json::object_t&>().extract(key))
        loop::discard(effort, std::move(large.mapped()));
    }
  }

  /// Makes the last record. Throws `otherwise` if it cannot be written now, as no reply may come before its
  /// record. `outcome` says what has happened all the same.
  loop::Task<void> conclude(Log& log, std::string_view type, Log::Members members, ErrorCode otherwise,
                            std::string_view outcome, std::size_t bytes = 0) {
    concluded = true;
    const loop::Effort needed{effort.owner, bytes};
    const auto cause = co_await log.conclude(type, id, std::move(members), needed);
    if (cause)
      throw Error(otherwise, std::string(outcome) +
                                 ", but the result is withheld, as the log cannot be written: " + *cause);
  }

  /// A reply can be several times the size of the `bytes` that it holds, so it is not made until the client
  /// is ready for it. Meanwhile the job keeps nobody else waiting.
  loop::Task<void> await_client(std::size_t bytes) {
    reply_room.reset();
    if (requester.behind()) release();
    co_await loop::until(requester.caught_up(), [this] { return !requester.behind(); });
    reply_room = requester.expect_reply(bytes);
  }

  loop::Task<void> await_admission() {
    return lease->await_admission([this] { return requester.connection(); });
  }

  /// Gives up the sandbox and the turn.
  void release() {
    lease.reset();
    slot.finish();
  }

  /// For a job that does several things in a row, each with records and an approval of its own.
  void begin_next_piece() {
    release();
    id = random_id();
    concluded = false;
    approved_until.reset();
  }

  Requester& requester;
  /// It names the job's records, and what the job makes.
  std::string id = random_id();
  loop::Effort effort;
  loop::Cancellation cancel;
  Queue::Slot slot;
  /// What to record if it is refused.
  Json asked = Json::object();
  /// Its last record has been made, so an error is no refusal.
  bool concluded = false;
  /// A command's result that is not given out, as the log could not take its record.
  std::optional<ExecResult> withheld;
  std::optional<loop::Clock::time_point> approved_until;
  /// It is set if the job is a command.
  std::optional<Controls> controls;
  std::shared_ptr<const void> reply_room;
  std::unique_ptr<Lease> lease;
};

}  // namespace pinfold::supervisor
