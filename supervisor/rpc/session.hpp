// JSON-RPC with one client: its lines become calls, and our questions get their answers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

class Session final : public Client {
 public:
  /// `on_call` is told of each call.
  Session(base::Fd socket, const Methods& methods, Refusals& refusals, Queue& queue,
          const loop::Cancellation& daemon_stopping, loop::Callback on_call);

  /// Serves `who` until the connection is over and its last call has ended.
  loop::Task<void> serve(policy::Caller who, loop::LineBudget& budget);
  /// Answers the first message with `reason`.
  loop::Task<void> turn_away(Error reason);

  [[nodiscard]] int connection() const override { return socket_.fd(); }
  void notify(std::string_view method, Json params, base::Fd attached) override;
  std::shared_ptr<Question> ask(std::string_view method, Json params) override;
  std::shared_ptr<const void> expect_reply(std::size_t bytes) override;

 private:
  [[nodiscard]] bool wants_lines() const;
  void take_reply(const Json& id, Json reply);
  loop::Task<void> run_call(Incoming incoming, std::size_t bytes, loop::LineBudget::Claim claim);
  void end_input();
  void send_call(const Json& id, std::string_view method, Json params, base::Fd attached);
  void update_stalled();

  const Methods& methods_;
  Refusals& refusals_;
  Queue& queue_;
  loop::Callback on_call_;
  loop::LineSocket socket_;
  loop::Subscription watching_socket_;
  /// A call has ended.
  loop::Signal calls_changed_;
  std::size_t calls_ = 0;
  /// Of replies that are being made.
  std::size_t expected_bytes_ = 0;
  std::map<std::uint64_t, std::weak_ptr<Question>> questions_;
  std::uint64_t last_question_ = 0;
  bool input_ended_ = false;
};

}  // namespace pinfold::supervisor
