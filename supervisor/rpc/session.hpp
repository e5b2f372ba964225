// JSON-RPC with one client: who it is, its calls in flight, and our questions to it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/calls/uploads.hpp"
#include "supervisor/rpc/connection.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/services.hpp"

namespace pinfold::supervisor {

class Job;

class Session final : public Connection::Handler, public std::enable_shared_from_this<Session> {
 public:
  /// Gets the client's whole reply, or null if none can come.
  using ReplyHandler = std::function<void(const Json&)>;

  /// `on_done` is called once the connection is closed and the last call has ended.
  Session(Services& services, base::Fd socket, loop::Callback on_done);

  /// Starts serving this caller.
  void admit(const policy::Caller& caller);
  /// Answers the first message with `reason`, and closes.
  void turn_away(const Error& reason);
  /// Interrupts every call, and closes once their results are sent.
  void shut_down();
  void on_hang_up() override;

  // For the methods.

  Services& services() { return services_; }
  [[nodiscard]] const policy::Caller& caller() const { return caller_; }
  [[nodiscard]] int socket() const { return connection_.fd(); }
  Queue::Load& load() { return load_; }

  /// Nothing is sent for a null `id`, which marks a notification.
  void reply(const Json& id, Json result);
  /// For the exception being handled. Unless `record_id` is empty, the refusal is recorded, with `asked`.
  void reply_with_error(const Json& id, const std::string& record_id, const Json& asked);
  void note_refusal(const std::string& record_id, const Error& error, const Json& asked);
  /// The start of a record about this caller.
  [[nodiscard]] Json record(Json members) const;
  void notify(std::string_view method, Json params);
  /// Returns a number for `withdraw`, or 0 if no reply can come.
  std::uint64_t ask(std::string_view method, Json params, ReplyHandler handler);
  void withdraw(std::uint64_t question) { questions_.erase(question); }

  [[nodiscard]] Job* find_call(const Json& id) const;
  void add_call(const Json& id, Job& job) { calls_[id] = &job; }
  void remove_call(const Json& id);
  /// Has a lasting sandbox closed when this connection is.
  void tie(const std::string& sandbox);
  Uploads& uploads() { return uploads_; }
  /// Bytes that have been received and not yet written.
  std::size_t& held_stdin() { return held_stdin_; }

 private:
  [[nodiscard]] bool wants_lines() const override;
  void on_line(std::string_view line) override;
  void on_overlong_line(std::string_view start) override;
  void on_end_of_input() override;
  void on_backlog_shrunk() override;

  void handle(Json message, const Json& id, std::size_t bytes);
  /// If `start` is that of a reply that cannot be used, ends its question.
  bool fail_question(const Json& start, const Json& id, const Error& error);

  /// For a message that names no method of ours.
  void refuse_message(const Json& id, const Error& error, int number);
  void send(std::string line);
  void close_if_done();

  Services& services_;
  Connection connection_;
  loop::Callback on_done_;
  policy::Caller caller_;
  std::optional<Error> turned_away_;
  loop::Timer patience_;
  Queue::Load load_;
  std::map<Json, Job*> calls_;
  std::map<std::uint64_t, ReplyHandler> questions_;
  std::vector<std::string> tied_;
  Uploads uploads_;
  std::uint64_t last_question_ = 0;
  std::size_t held_stdin_ = 0;
  bool input_ended_ = false;
};

}  // namespace pinfold::supervisor
