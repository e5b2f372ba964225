// Commands that outlive the connection that started them, and the methods that read and wait for them. Each
// is its own command's client: it keeps the latest output and then the result, for any connection of the same
// user's to ask for.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/calls/commands.hpp"

namespace pinfold::supervisor {

class Detached final : public Requester {
 public:
  /// Questions go to `starter`, who must stay until this has begun.
  explicit Detached(Requester& starter) : starter_(&starter), caller_(starter.caller()) {}

  /// Its command is running, or is over.
  [[nodiscard]] bool begun() const { return starter_ == nullptr; }
  [[nodiscard]] OutputChunk read(Stream stream, std::uint64_t offset, std::size_t most) const;
  [[nodiscard]] std::size_t memory_bytes() const;

  [[nodiscard]] const policy::Caller& caller() const override { return caller_; }
  [[nodiscard]] int connection() const override { return begun() ? -1 : starter_->connection(); }
  std::shared_ptr<Question> ask(std::string_view method, Json params) override;
  void notify(std::string_view method, Json params) override;
  void on_started() override;
  void output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] bool wants_live_output() const override { return false; }
  [[nodiscard]] bool behind() const override { return false; }
  [[nodiscard]] const loop::Signal& caught_up() const override { return changed; }

  std::string id;
  std::weak_ptr<Sandbox> sandbox;
  /// Once it is over, one of these is set; or both, for a result that is withheld until the log has its
  /// record.
  std::optional<ExecResult> result;
  std::optional<Error> error;
  loop::Signal changed;
  /// It is null once the command is over.
  std::unique_ptr<Job> job;

 private:
  struct Latest {
    std::uint64_t offset = 0;
    std::string bytes;
  };

  Requester* starter_;
  policy::Caller caller_;
  std::array<Latest, 2> streams_;
};

class Detachments {
 public:
  Detachments(Commands& commands, Queue& queue, Registry& registry, Log& log, Refusals& refusals,
              const policy::Shared& policy)
      : commands_(commands),
        queue_(queue),
        registry_(registry),
        log_(log),
        refusals_(refusals),
        policy_(policy) {}

  /// Returns once the command has started. Until then, cancelling the call cancels it.
  loop::Task<Json> start(Call& call, ExecRequest request);
  loop::Task<Json> read(Call& call, protocol::ExecReadParams params);
  loop::Task<Json> wait(Call& call, protocol::ExecWaitParams params);
  Json list(Call& call, const protocol::Empty& params);

  /// Throws NOT_FOUND for another user's, as for one that has been forgotten. If the caller `uses` it,
  /// today's policy must still let them use its sandbox.
  [[nodiscard]] std::shared_ptr<Detached> find(const policy::Caller& caller, const std::string& id,
                                               bool uses = true) const;
  void interrupt_all() { ending_.request(Status::kEnvironmentInterrupted); }
  loop::Task<void> await_none();

 private:
  struct Owner {
    /// All of a user's count as one connection's, so that they leave room for that user's other commands.
    Queue::Load load{.detached = true};
    std::deque<std::shared_ptr<Detached>> ended;
  };

  loop::Task<void> run(std::shared_ptr<Detached> command, ExecRequest request);
  void keep_result(const std::shared_ptr<Detached>& command);

  Commands& commands_;
  Queue& queue_;
  Registry& registry_;
  Log& log_;
  Refusals& refusals_;
  const policy::Shared& policy_;
  loop::Cancellation ending_;
  std::map<std::uint32_t, Owner> owners_;
  std::map<std::string, std::shared_ptr<Detached>> by_id_;
  std::size_t running_ = 0;
  loop::Signal one_ended_;
};

}  // namespace pinfold::supervisor
