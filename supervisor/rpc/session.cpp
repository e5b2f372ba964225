#include "supervisor/rpc/session.hpp"

#include <optional>
#include <string>
#include <utility>

#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxLineBytes = 16 << 20;
constexpr std::size_t kStrangersLineBytes = 64 << 10;
constexpr double kStrangersSeconds = 2;
// Output waits well before reading stops, so that a slow reader's `cancel` is still heard.
constexpr std::size_t kCongestedBytes = 1 << 20;
constexpr std::size_t kMaxBacklogBytes = 4 << 20;
/// The queue bounds jobs, and stdin has a bound of its own. This is for the other calls that wait, as for the
/// log.
constexpr std::size_t kMaxOtherCalls = 64;

void discard_json(std::uint32_t owner, Json value) {
  const loop::Effort effort{owner, rough_bytes(value)};
  loop::discard(effort, std::move(value));
}

}  // namespace

Session::Session(base::Fd socket, const Methods& methods, Refusals& refusals, Queue& queue,
                 const loop::Cancellation& daemon_stopping, loop::Callback on_call)
    : Client(&daemon_stopping),
      methods_(methods),
      refusals_(refusals),
      queue_(queue),
      on_call_(std::move(on_call)),
      socket_(std::move(socket)),
      watching_socket_(socket_.changed.subscribe([this] {
        if (!socket_.open()) gone.request(Status::kCancelled);
        update_stalled();
      })) {}

bool Session::wants_lines() const {
  return socket_.backlog() < kMaxBacklogBytes && calls_ < jobs.size() + stdin_chunks + kMaxOtherCalls;
}

loop::Task<void> Session::serve(policy::Caller who, loop::LineBudget& budget) {
  caller = std::move(who);
  socket_.limit(kMaxLineBytes, caller.uid, &budget);
  while (true) {
    co_await gone.wait(socket_.changed | calls_changed_, [this] { return wants_lines(); });
    std::optional<loop::Line> line = co_await socket_.read_line(gone);
    if (!line) break;
    const loop::Effort effort{caller.uid, line->text.size()};
    Incoming incoming;
    co_await loop::offload(effort, [&] {
      incoming = methods_.read(*line);
      std::string().swap(line->text);
    });
    if (gone.requested()) break;
    if (incoming.reply) take_reply(incoming.id, std::move(*incoming.reply));
    if (incoming.invoke || incoming.error)
      loop::spawn(run_call(std::move(incoming), effort.bytes, std::move(line->claim)));
  }
  end_input();
  co_await loop::until(socket_.changed | calls_changed_,
                       [this] { return calls_ == 0 && socket_.backlog() == 0; });
  socket_.close();
}

loop::Task<void> Session::turn_away(Error reason) {
  socket_.limit(kStrangersLineBytes, 0, nullptr);
  gone.deadline = loop::after(kStrangersSeconds);
  std::optional<loop::Line> line;
  do {
    line = co_await socket_.read_line(gone);
  } while (line && line->text.find_first_not_of(" \t\r") == std::string::npos);
  socket_.send(0, [&] { return error_line(line ? parse_line(line->text).id() : Json(), reason); });
  socket_.close();
}

loop::Task<void> Session::run_call(Incoming incoming, std::size_t bytes, loop::LineBudget::Claim claim) {
  ++calls_;
  on_call_();
  {
    const Json& id = incoming.id;
    Call call(*this, id, std::move(incoming.asked), bytes, std::move(claim));
    std::optional<Error> error = incoming.error;
    try {
      if (!error) {
        Json result = co_await incoming.invoke(call);
        const std::size_t size = rough_bytes(result);
        if (!id.is_null())
          socket_.send(size, [id, result = std::move(result)]() mutable {
            return result_line(id, std::move(result));
          });
      }
    } catch (const std::exception&) {
      error = current_refusal();
    }
    if (error) co_await call.record_refusal(refusals_, *error);
    if (incoming.error) {
      socket_.send(0, [&] { return error_line(incoming.error_id, *error, incoming.error_number); });
    } else if (error && !id.is_null()) {
      socket_.send(0, [&] { return error_line(id, *error); });
    }
    update_stalled();
  }
  --calls_;
  calls_changed_.notify();
}

/// A half-close ends any open stdin, and no more answers can come.
void Session::end_input() {
  input_ended_ = true;
  while (!questions_.empty()) take_reply(questions_.begin()->first, nullptr);
  for (const auto& [id, job] : jobs) {
    if (StdinFeed* const feed = job->controls ? job->controls->open_stdin() : nullptr) feed->close();
  }
}

void Session::take_reply(const Json& id, Json reply) {
  const auto entry = questions_.extract(id.is_number_unsigned() ? id.get<std::uint64_t>() : 0);
  const std::shared_ptr<Question> question = entry ? entry.mapped().lock() : nullptr;
  if (!question) return discard_json(caller.uid, std::move(reply));
  question->reply.emplace(std::move(reply));
  question->changed.notify();
}

std::shared_ptr<Question> Session::ask(std::string_view method, Json params) {
  std::shared_ptr<Question> question(new Question, [owner = caller.uid](Question* done) {
    if (done->reply) discard_json(owner, std::move(*done->reply));
    delete done;
  });
  if (input_ended_) {
    question->reply.emplace();
    return question;
  }
  std::erase_if(questions_, [](const auto& entry) { return entry.second.expired(); });
  questions_[++last_question_] = question;
  send_call(last_question_, method, std::move(params), {});
  return question;
}

void Session::notify(std::string_view method, Json params, base::Fd attached) {
  send_call(nullptr, method, std::move(params), std::move(attached));
}

void Session::send_call(const Json& id, std::string_view method, Json params, base::Fd attached) {
  const std::size_t size = rough_bytes(params);
  socket_.send(
      size,
      [id, method = std::string(method), params = std::move(params)]() mutable {
        return call_line(id, method, std::move(params));
      },
      std::move(attached));
  update_stalled();
}

std::shared_ptr<const void> Session::expect_reply(std::size_t bytes) {
  expected_bytes_ += bytes;
  update_stalled();
  return {this, [this, bytes](const void*) {
            expected_bytes_ -= bytes;
            update_stalled();
          }};
}

void Session::update_stalled() {
  const bool was_stalled =
      std::exchange(load.stalled, socket_.backlog() + expected_bytes_ >= kCongestedBytes);
  if (!was_stalled || load.stalled) return;
  caught_up.notify();
  queue_.advance();
}

}  // namespace pinfold::supervisor
