#include "supervisor/rpc/pending.hpp"

#include "base/base64.hpp"
#include "base/utf8.hpp"

namespace pinfold::supervisor {
Pending::Pending(Session& session, const Call& call, Live live)
    : session_(session.shared_from_this()),
      id_(call.id),
      asked_(call.asked),
      bytes_(call.bytes),
      live_(live) {
  if (session.find_call(id_) != nullptr) {
    throw Error(ErrorCode::kInvalidRequest, "the id " + id_.dump() + " belongs to a call that is in flight");
  }
  // A job records these first of all.
  for (const char* large : {"command", "argv", "code"}) asked_.erase(large);
}

loop::Task<void> Pending::finish(std::unique_ptr<Pending> self, loop::Task<Json> work) {
  Session& session = *self->session_;
  try {
    Json result = co_await std::move(work);
    session.reply(self->id_, std::move(result));
  } catch (const std::exception&) {
    session.reply_with_error(self->id_, self->job_->concluded() ? "" : self->job_->id(), self->asked_);
  }

  self->job_.reset();  // After the reply, which need not wait for a sandbox's end, and which a stop must not
                       // overtake.
  session.remove_call(self->id_);
}

std::uint64_t Pending::ask(std::string_view method, Json params, Handler handler) {
  params["request"] = id_;
  return session_->ask(method, std::move(params), std::move(handler));
}

void Pending::notify(std::string_view method, Json params) {
  params["request"] = id_;
  session_->notify(method, std::move(params));
}

void Pending::output(Stream stream, std::string_view bytes) {
  if (live_ == Live::kNo) return;
  std::string content = live_ == Live::kBase64 ? base::to_base64(bytes) : whole_characters(stream, bytes);
  if (content.empty()) return;
  Json params{{"stream", name_of(stream)}};
  params[live_ == Live::kBase64 ? "base64" : "text"] = std::move(content);
  notify("exec.output", std::move(params));
}

/// Holds back a character that is split across reads.
std::string Pending::whole_characters(Stream stream, std::string_view bytes) {
  std::string& held = unfinished_.at(static_cast<std::size_t>(stream));
  held.append(bytes);
  const std::size_t ready = held.size() - (bytes.empty() ? 0 : base::unfinished_suffix(held));
  std::string text;
  base::append_valid_utf8(text, std::string_view(held).substr(0, ready));
  held.erase(0, ready);
  return text;
}

}  // namespace pinfold::supervisor
