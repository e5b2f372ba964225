// A client's connection and one of its calls, as the methods see them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/codec.hpp"
#include "supervisor/calls/job.hpp"
#include "supervisor/calls/uploads.hpp"
#include "supervisor/loop/line_socket.hpp"
#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {

/// The most bytes that one reply holds of a file, an artifact or a detached command's output.
inline constexpr std::uint64_t kChunkBytes = 512 << 10;
/// About what one command or sandbox takes in a list.
inline constexpr std::size_t kBytesForAListing = 1024;

class Client {
 public:
  explicit Client(const loop::Cancellation* daemon_stopping) : gone(daemon_stopping) {}
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  virtual ~Client() = default;

  // These are as in `Requester`. `attached` goes with the notification.
  [[nodiscard]] virtual int connection() const = 0;
  virtual void notify(std::string_view method, Json params, base::Fd attached) = 0;
  virtual std::shared_ptr<Question> ask(std::string_view method, Json params) = 0;
  virtual std::shared_ptr<const void> expect_reply(std::size_t bytes) = 0;

  policy::Caller caller;
  /// It has closed the connection, or the daemon is stopping. That cancels each of its jobs.
  loop::Cancellation gone;
  Queue::Load load;
  /// `load.stalled` has become false.
  loop::Signal caught_up;
  /// By their JSON-RPC ids.
  std::map<Json, Job*> jobs;
  /// The lasting sandboxes that are closed when the connection is.
  std::vector<std::string> tied;
  Uploads uploads;
  /// Its calls on artifacts take effect in the order that they were sent.
  std::shared_ptr<loop::Turnstile> artifact_calls = std::make_shared<loop::Turnstile>();
  /// What has been received for commands' stdin and not yet written, in chunks and in bytes.
  std::size_t stdin_chunks = 0;
  std::size_t held_stdin = 0;
};

enum class LiveOutput : std::uint8_t { kNo, kText, kBase64 };

class Call final : public Requester {
 public:
  /// `id` is null for a notification. `bytes` is the size of its line, and `claim` that line's part of the
  /// budget.
  Call(Client& from, Json id, Json asked, std::size_t bytes, loop::LineBudget::Claim claim)
      : client(from), id_(std::move(id)), asked_(std::move(asked)), bytes_(bytes), claim_(std::move(claim)) {}
  ~Call() override;

  /// Gives the call a job, which `cancel` can find. It ends after the reply, as the reply need not wait for a
  /// sandbox's end, and a stop must not overtake the reply.
  Job& begin(Queue& queue, bool needs_room = true);
  /// For a call whose bytes are counted elsewhere from now on.
  void release_line() { claim_.reset(); }
  /// For a call with no job and a large reply: waits until the client is ready for that.
  loop::Task<void> await_client();
  /// Records the call's refusal, unless its job has made its last record.
  loop::Task<void> record_refusal(Refusals& refusals, Error error);
  /// Sends the notification that carries a stream's other end.
  void pass_stream(base::Fd other_end);

  [[nodiscard]] const Json& id() const { return id_; }
  [[nodiscard]] loop::Effort effort() const { return {client.caller.uid, bytes_}; }

  [[nodiscard]] const policy::Caller& caller() const override { return client.caller; }
  [[nodiscard]] int connection() const override { return client.connection(); }
  std::shared_ptr<Question> ask(std::string_view method, Json params) override;
  void notify(std::string_view method, Json params) override;
  void output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] bool wants_live_output() const override { return live_output != LiveOutput::kNo; }
  [[nodiscard]] bool behind() const override { return client.load.stalled; }
  [[nodiscard]] const loop::Signal& caught_up() const override { return client.caught_up; }
  std::shared_ptr<const void> expect_reply(std::size_t bytes) override { return client.expect_reply(bytes); }

  Client& client;
  LiveOutput live_output = LiveOutput::kNo;

 private:
  std::string whole_characters(Stream stream, std::string_view bytes);

  Json id_;
  Json asked_;
  std::size_t bytes_;
  loop::LineBudget::Claim claim_;
  std::array<std::string, 2> unfinished_;
  std::unique_ptr<Job> job_;
};

/// A method's result as JSON. `value` holds about `effort`'s bytes.
template <class T>
loop::Task<Json> result_json(loop::Effort effort, T value) {
  Json json;
  co_await loop::offload(effort, [&] { json = protocol::to_json(std::move(value)); });
  co_return json;
}

}  // namespace pinfold::supervisor
