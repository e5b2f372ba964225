#include "supervisor/rpc/session.hpp"

#include <fmt/format.h>

#include "base/json_text.hpp"
#include "supervisor/store/records.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/calls/job.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxLineBytes = 16 << 20;
constexpr std::size_t kStrangersLineBytes = 64 << 10;
constexpr double kStrangersSeconds = 2;
// Output waits well before reading stops, so that a slow reader's `cancel` is still heard.
constexpr std::size_t kCongestedBytes = 1 << 20;
constexpr std::size_t kMaxBacklogBytes = 4 << 20;

/// What is wrong with a request's envelope, if anything.
std::optional<std::string> envelope_fault(const Json& message, const Json& id) {
  if (message.is_array()) return "batches are not supported: send one message a line";
  if (!message.is_object())
    return fmt::format("a message must be a JSON object, not {}", message.type_name());
  for (const auto& item : message.items()) {
    const std::string& key = item.key();
    if (key != "jsonrpc" && key != "id" && key != "method" && key != "params") {
      return fmt::format("unknown key '{:.100}' in the message; parameters go in params", key);
    }
  }
  if (message.value("jsonrpc", Json()) != "2.0") return R"(jsonrpc must be "2.0")";
  if (message.contains("id") && id.is_null()) return "id must be a number, or a string of up to 256 bytes";
  if (!message.value("method", Json()).is_string()) return "method must be a string";
  return std::nullopt;
}

}  // namespace

Session::Session(Services& services, base::Fd socket, loop::Callback on_done)
    : services_(services), connection_(std::move(socket), *this), on_done_(std::move(on_done)) {}

void Session::admit(const policy::Caller& caller) {
  caller_ = caller;
  connection_.start(kMaxLineBytes);
}

void Session::turn_away(const Error& reason) {
  turned_away_ = reason;
  connection_.start(kStrangersLineBytes);
  patience_.at(loop::after(kStrangersSeconds), [this, reason] {
    send(error_line(nullptr, reason));
    on_hang_up();
  });
}

void Session::shut_down() {
  for (const auto& [id, job] : calls_) job->stop(Status::kEnvironmentInterrupted);
  on_end_of_input();
}

bool Session::wants_lines() const { return !input_ended_ && connection_.backlog() < kMaxBacklogBytes; }

void Session::on_line(std::string_view line) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return;
  ParsedLine parsed = parse_line(line);
  const Json id = parsed.id();
  if (turned_away_) {
    send(error_line(id, *turned_away_));
    return on_end_of_input();
  }
  if (!parsed.error && parsed.huge_integer && parsed.value.contains("result")) {
    const std::string_view text = base::member_text(line, "result");
    parsed.value[kExactResult] = Json::binary({text.begin(), text.end()});
  }
  if (!parsed.error) return handle(std::move(parsed.value), id, line.size());
  if (fail_question(parsed.value, id, *parsed.error) && !parsed.malformed) return;
  refuse_message(parsed.malformed ? Json() : id, *parsed.error,
                 parsed.malformed ? kParseError : kBadEnvelope);
}

void Session::on_overlong_line(std::string_view start) {
  if (turned_away_) return on_line(start);
  const Error error(ErrorCode::kTooLarge,
                    "the line is too long: one may hold 16 MiB; send more stdin by exec.stdin");
  // Without its last digits, in case the cut fell inside the id.
  const ParsedLine parsed = parse_line(start.substr(0, start.find_last_not_of("0123456789") + 1));
  if (!fail_question(parsed.value, parsed.id(), error)) refuse_message(parsed.id(), error, kBadEnvelope);
}

/// Its id is one of ours, so an error under it would seem to be about one of the client's own calls.
bool Session::fail_question(const Json& start, const Json& id, const Error& error) {
  if (start.contains("method") || !(start.contains("result") || start.contains("error"))) return false;
  handle({{"error", {{"message", fmt::format("the reply could not be read: {}", error.what())}}}}, id, 0);
  return !id.is_null();
}

void Session::handle(Json message, const Json& id, std::size_t bytes) {
  if (message.is_object() && !message.contains("method") &&
      (message.contains("result") || message.contains("error"))) {
    // An answer that comes after its question was withdrawn is dropped.
    if (const auto question = questions_.extract(id.is_number_unsigned() ? id.get<std::uint64_t>() : 0)) {
      question.mapped()(message);
    }
    return;
  }
  if (const auto fault = envelope_fault(message, id)) {
    return refuse_message(id, Error(ErrorCode::kInvalidRequest, *fault), kBadEnvelope);
  }
  const std::string name = message["method"];
  const Method method = find_method(name);
  if (method == nullptr) {
    const Error error(ErrorCode::kInvalidRequest, fmt::format("unknown method '{:.100}'", name));
    if (!id.is_null()) refuse_message(id, error, kNoSuchMethod);
    return;
  }
  Json asked = asked_record(message["params"]);
  asked["method"] = name;
  try {
    method(*this, {id, std::move(message["params"]), bytes, asked});
  } catch (const std::exception&) {
    reply_with_error(id, random_id(), asked);
  }
}

void Session::on_end_of_input() {
  input_ended_ = true;
  while (!questions_.empty()) questions_.extract(questions_.begin()).mapped()(nullptr);
  for (const auto& [id, job] : calls_) {
    if (StdinFeed* feed = job->open_stdin()) feed->close();
  }
  close_if_done();
}

void Session::on_backlog_shrunk() {
  if (load_.stalled && connection_.backlog() < kCongestedBytes) {
    load_.stalled = false;
    for (const auto& [id, job] : calls_) job->resume();
    services_.queue.advance();
  }
  connection_.resume();
  close_if_done();
}

void Session::on_hang_up() {
  connection_.close();
  for (const auto& [id, job] : calls_) job->stop(Status::kCancelled);
  on_backlog_shrunk();
  on_end_of_input();
}

void Session::close_if_done() {
  if (!input_ended_ || !calls_.empty() || connection_.backlog() > 0 || !on_done_) return;
  connection_.close();
  for (const std::string& sandbox : std::exchange(tied_, {})) {
    if (const auto closing = services_.sandboxes.close_if_open(sandbox))
      closing->tell("sandbox.close", "its connection was closed");
  }
  loop::post(std::exchange(on_done_, nullptr));
}

void Session::send(std::string line) {
  connection_.send(std::move(line));
  if (connection_.backlog() >= kCongestedBytes) load_.stalled = true;
}

void Session::reply(const Json& id, Json result) {
  if (!id.is_null()) send(result_line(id, std::move(result)));
}

void Session::reply_with_error(const Json& id, const std::string& record_id, const Json& asked) {
  const Error error = current_refusal();
  if (!record_id.empty()) note_refusal(record_id, error, asked);
  if (!id.is_null()) send(error_line(id, error));
}

void Session::refuse_message(const Json& id, const Error& error, int number) {
  note_refusal(random_id(), error, Json::object());
  send(error_line(id, error, number));
}

void Session::note_refusal(const std::string& record_id, const Error& error, const Json& asked) {
  ++services_.tally.refusals[error.code()];
  services_.log.note(audit::kRefusal, record_id,
                     [&] { return refusal_record(caller_, *services_.policy, error, asked); });
}

Json Session::record(Json members) const {
  members["caller"] = caller_json(caller_);
  members["policy"] = services_.policy->hash;
  return members;
}

void Session::notify(std::string_view method, Json params) {
  send(call_line(nullptr, method, std::move(params)));
}

std::uint64_t Session::ask(std::string_view method, Json params, ReplyHandler handler) {
  if (input_ended_) return 0;
  questions_[++last_question_] = std::move(handler);
  send(call_line(last_question_, method, std::move(params)));
  return last_question_;
}

void Session::tie(const std::string& sandbox) {
  std::erase_if(tied_,
                [&](const std::string& id) { return id == sandbox || !services_.sandboxes.holds(id); });
  tied_.push_back(sandbox);
}

Job* Session::find_call(const Json& id) const {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : found->second;
}

void Session::remove_call(const Json& id) {
  calls_.erase(id);
  close_if_done();
}

}  // namespace pinfold::supervisor
