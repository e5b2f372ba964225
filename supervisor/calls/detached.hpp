// Commands that outlive the connection that started them. Each is its own execution's client: it keeps the
// latest output and then the result, for any connection of the same user's to ask for.
#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>
#include <memory>

#include "supervisor/run/requester.hpp"
#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

class Execution;
class Lasting;
struct Services;

class Detached final : public Requester {
 public:
  /// Questions go to `starter`, who must stay until this has `begun`. Throws if the policy refuses it.
  Detached(Services& services, Requester& starter, ExecRequest request);
  ~Detached() override;
  static loop::Task<void> run(std::shared_ptr<Detached> self);

  [[nodiscard]] const std::string& id() const { return id_; }
  /// Null once it is over.
  [[nodiscard]] Execution* execution() const { return execution_.get(); }
  [[nodiscard]] bool begun() const { return starter_ == nullptr; }
  /// Once it is over, one of these is set; or both, for a result that is withheld until the log has its
  /// record.
  Json result;
  std::optional<Error> error;
  /// Called at each change.
  std::list<loop::Callback> watchers;

  /// Throws if today's policy would not let `caller` use its sandbox.
  void check_use(const policy::Caller& caller) const;
  [[nodiscard]] std::uint64_t written(Stream stream) const;
  [[nodiscard]] OutputChunk read(Stream stream, std::uint64_t offset, std::size_t most) const;
  [[nodiscard]] std::size_t memory_bytes() const;

  [[nodiscard]] const policy::Caller& caller() const override { return caller_; }
  Queue::Load& load() override;
  [[nodiscard]] std::size_t request_bytes() const override { return request_bytes_; }
  [[nodiscard]] int connection() const override { return -1; }
  std::uint64_t ask(std::string_view method, Json params, Handler handler) override;
  void withdraw(std::uint64_t question) override;
  void note_refusal(const std::string& record_id, const Error& refusal, const Json& asked) override;
  void notify(std::string_view method, Json params) override;
  void on_started() override;
  void output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] bool wants_live_output() const override { return false; }
  [[nodiscard]] bool behind() const override { return false; }

 private:
  struct Latest {
    std::uint64_t offset = 0;
    std::string bytes;
  };

  void tell_watchers() const;

  Services& services_;
  Requester* starter_;
  policy::Caller caller_;
  std::size_t request_bytes_;
  std::weak_ptr<Lasting> sandbox_;
  std::array<Latest, 2> streams_;
  std::size_t result_bytes_ = 0;
  std::unique_ptr<Execution> execution_;
  std::string id_;
};

class Detachments {
 public:
  void start(const std::shared_ptr<Detached>& command);
  /// Throws NOT_FOUND for another user's, as for one that has been forgotten.
  [[nodiscard]] std::shared_ptr<Detached> find(std::uint32_t owner, const std::string& id) const;
  /// Interrupts all. True if none is running; otherwise `on_idle` is called when that is so.
  bool end_all(loop::Callback on_idle);

 private:
  friend class Detached;

  struct Owner {
    /// All of them count as one connection's, so that they leave room for the user's other commands.
    Queue::Load load;
    std::deque<std::shared_ptr<Detached>> ended;
  };

  void retire(const std::shared_ptr<Detached>& command);

  std::map<std::uint32_t, Owner> owners_;
  std::map<std::string, std::shared_ptr<Detached>> by_id_;
  std::size_t running_ = 0;
  loop::Callback on_idle_;
};

}  // namespace pinfold::supervisor
