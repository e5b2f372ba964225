// What every call that takes time has in common: a place in the queue, steps to wait for, and a way to be
// stopped.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervisor/run/requester.hpp"
#include "supervisor/run/stdin_feed.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/services.hpp"

namespace pinfold::supervisor {

class Job {
 public:
  /// Throws BUSY if the queue has no room. A job that makes room, such as a stop, may go a little beyond its
  /// bound.
  Job(Services& services, Requester& requester, bool needs_room = true);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job();

  /// Ends the call with this status, unless it has another by then.
  virtual void stop(Status status);
  /// The client has caught up.
  virtual void resume() { wakeup_.notify(); }
  /// Null unless it is a command with `stdin_open`.
  virtual StdinFeed* open_stdin() { return nullptr; }

  /// Of its records, and of what it makes.
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] std::uint32_t owner() const { return requester_.caller().uid; }
  /// Its last record has been made, so an error is no refusal.
  [[nodiscard]] bool concluded() const { return concluded_; }

 protected:
  /// Makes the plan anew, under the policy of that moment.
  using Decide = std::function<policy::Plan()>;

  // Each step returns at once if the job is stopped, and throws if it is refused.

  /// If `plan` needs it. It is then made again, and asked about again if that has changed what would happen.
  /// `details` are shown with the plan; all but "base64" are recorded too.
  loop::Task<void> get_approval(policy::Plan& plan, Decide decide, Json details);
  loop::Task<void> get_turn(const policy::Profile& profile);
  /// Becomes a member of `sandbox`.
  loop::Task<void> join(std::shared_ptr<Lasting> sandbox, bool writes_file);
  loop::Task<base::Fd> open_reaper(Lasting& sandbox);
  enum class Access : std::uint8_t { kReadsFile, kWritesFile, kRuns };
  /// Joins, waits for a turn, secures the sandbox and gets a reaper: a new one, unless `kept` then gives
  /// one's channel. Null if stopped.
  loop::Task<InitLink*> get_reaper(std::shared_ptr<Lasting> sandbox, const policy::Profile& profile,
                                   Access access, std::function<base::Fd()> kept);
  /// Has the sandbox's covers renewed. After a task that `changes` files, call `check_workspace`.
  loop::Task<void> secure(std::shared_ptr<Safeguards> safeguards, bool changes);
  /// Not cut short by a stop: nothing that the host would run may be left when the reply is sent.
  loop::Task<void> check_workspace();
  /// Makes the last record. Throws if it cannot be written now, as no reply may come before its record.
  void conclude(std::string_view type, const Log::Members& members, ErrorCode otherwise,
                std::string_view outcome);
  /// False if it took over `patience` seconds, and nothing else intervened.
  loop::Task<bool> wait_for(std::function<bool()> done, double patience);
  /// A result can be several times the size of what it holds, so it is not made until the client is ready for
  /// it.
  loop::Task<void> await_client();

  [[nodiscard]] bool stopped() const { return stopped_as_.has_value(); }
  /// For a call whose refusal has been recorded under another id.
  void mark_concluded() { concluded_ = true; }
  [[nodiscard]] bool has_turn() const { return place_.running(); }
  /// For a call that has no result to carry a status.
  void throw_if_stopped() const;

  Services& services_;
  Requester& requester_;
  loop::Wakeup wakeup_;
  /// The first reason that the supervisor had to end the call.
  std::optional<Status> stopped_as_;
  /// `deadline_unix`, fixed on arrival so that a change of the wall clock does not move it.
  std::optional<loop::Clock::time_point> task_end_;
  /// A command's own. If the workspace does not answer for that long, it has timed out.
  double timeout_seconds_ = loop::kForever;
  std::vector<std::string> notices_;
  std::optional<Lasting::Member> member_;

 private:
  loop::Task<void> ask(const policy::Plan& plan, Json details);

  /// False if it has waited that long for an answer.
  loop::Task<bool> await_round(std::shared_ptr<Safeguards::Round> round, double seconds, bool until_stopped);

  std::shared_ptr<Safeguards> safeguards_;
  std::optional<Safeguards::Use> use_;
  Queue::Place place_;
  std::string id_ = random_id();
  bool concluded_ = false;
  /// When the approval that it has expires.
  std::optional<loop::Clock::time_point> approved_until_;
  std::optional<InitLink> reaper_;
};

}  // namespace pinfold::supervisor
