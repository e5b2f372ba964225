// A call that is answered later: it joins a job to the connection that asked for it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "supervisor/exec/job.hpp"
#include "supervisor/rpc/methods.hpp"
#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {

enum class Live : std::uint8_t { kNo, kText, kBase64 };

class Pending final : public Requester {
 public:
  /// Makes a `JobType` from `arguments`, and replies with what `work(job)`, a `Task<Json>`, gives or throws.
  /// A notification is ignored, as nothing is done whose outcome nobody could learn.
  template <class JobType, class Work, class... Arguments>
  static void start(Session& session, const Call& call, Live live, Work work, Arguments&&... arguments) {
    if (call.id.is_null()) return;
    auto pending = std::make_unique<Pending>(session, call, live);
    auto job = std::make_unique<JobType>(session.services(), *pending, std::forward<Arguments>(arguments)...);
    loop::Task<Json> task = work(*job);
    session.add_call(call.id, *job);
    pending->job_ = std::move(job);
    loop::spawn(finish(std::move(pending), std::move(task)));
  }

  Pending(Session& session, const Call& call, Live live);

  [[nodiscard]] const policy::Caller& caller() const override { return session_->caller(); }
  Queue::Load& load() override { return session_->load(); }
  [[nodiscard]] std::size_t request_bytes() const override { return bytes_; }
  [[nodiscard]] int connection() const override { return session_->socket(); }
  [[nodiscard]] bool wants_live_output() const override { return live_ != Live::kNo; }
  [[nodiscard]] bool behind() const override { return session_->load().stalled; }
  std::uint64_t ask(std::string_view method, Json params, Handler handler) override;
  void withdraw(std::uint64_t question) override { session_->withdraw(question); }
  void note_refusal(const std::string& record_id, const Error& error, const Json& asked) override {
    session_->note_refusal(record_id, error, asked);
  }
  void notify(std::string_view method, Json params) override;
  void output(Stream stream, std::string_view bytes) override;

 private:
  static loop::Task<void> finish(std::unique_ptr<Pending> self, loop::Task<Json> work);
  std::string whole_characters(Stream stream, std::string_view bytes);

  std::shared_ptr<Session> session_;
  Json id_;
  Json asked_;
  std::size_t bytes_;
  Live live_;

  std::array<std::string, 2> unfinished_;
  std::unique_ptr<Job> job_;
};

}  // namespace pinfold::supervisor
