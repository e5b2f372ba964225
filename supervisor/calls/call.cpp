#include "supervisor/calls/call.hpp"

#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Call::~Call() {
  if (job_) client.jobs.erase(id_);
  loop::discard(effort(), std::move(job_ ? job_->asked : asked_));
}

Job& Call::begin(Queue& queue, bool needs_room) {
  if (client.jobs.contains(id_)) invalid("the id " + id_.dump() + " belongs to a call that is in flight");
  job_ = std::make_unique<Job>(queue, *this, client.load, bytes_, &client.gone, needs_room);
  job_->effort = effort();
  job_->asked = std::move(asked_);
  release_line();
  client.jobs[id_] = job_.get();
  return *job_;
}

loop::Task<void> Call::await_client() {
  release_line();
  co_await loop::until(caught_up(), [this] { return !behind(); });
}

loop::Task<void> Call::record_refusal(Refusals& refusals, Error error) {
  if (job_ && job_->concluded) co_return;
  const std::string id = job_ ? job_->id : random_id();
  Json& asked = job_ ? job_->asked : asked_;
  co_await refusals.record(id, caller(), error, std::move(asked));
}

void Call::pass_stream(base::Fd other_end) {
  client.notify("stream.open", protocol::to_json(protocol::StreamOpenParams{id_}), std::move(other_end));
}

std::shared_ptr<Question> Call::ask(std::string_view method, Json params) {
  params["request"] = id_;
  return client.ask(method, std::move(params));
}

void Call::notify(std::string_view method, Json params) {
  params["request"] = id_;
  client.notify(method, std::move(params), {});
}

void Call::output(Stream stream, std::string_view bytes) {
  if (live_output == LiveOutput::kNo) return;
  const bool exact = live_output == LiveOutput::kBase64;
  std::string content = exact ? std::string(bytes) : whole_characters(stream, bytes);
  if (content.empty()) return;
  protocol::ExecOutputParams params{.stream = stream};
  (exact ? params.data : params.text) = std::move(content);
  notify("exec.output", protocol::to_json(std::move(params)));
}

/// Holds back a character that is split across reads.
std::string Call::whole_characters(Stream stream, std::string_view bytes) {
  std::string& held = unfinished_.at(static_cast<std::size_t>(stream));
  held.append(bytes);
  const std::size_t ready = held.size() - (bytes.empty() ? 0 : base::unfinished_suffix(held));
  std::string text;
  base::append_valid_utf8(text, std::string_view(held).substr(0, ready));
  held.erase(0, ready);
  return text;
}

}  // namespace pinfold::supervisor
