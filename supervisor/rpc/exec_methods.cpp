#include "supervisor/rpc/exec_methods.hpp"

#include <array>

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "supervisor/exec/execution.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {
namespace {

/// What a chunk of stdin costs to hold, besides its bytes.
constexpr std::size_t kChunkOverhead = 512;
/// Refusing, unlike ceasing to read, leaves the connection free for `cancel` and for answers.
constexpr std::size_t kMaxHeldStdin = 64 << 20;

std::optional<std::string> rejection_in(const Json& reply) {
  if (reply.is_null()) return "the client has closed its side of the connection, so it cannot answer";
  if (reply.contains("error")) return "the client answered approval.request with an error";
  const Json& result = reply.at("result");
  const Json decision = result.is_object() ? result.value("decision", Json()) : Json();
  if (decision == "approve") return std::nullopt;
  return decision == "reject" ? "it was rejected"
                              : R"(the answer's decision was neither "approve" nor "reject")";
}

/// Joins one execution to the connection that asked for it.
class ExecCall final : public Requester {
 public:
  ExecCall(Session& session, const Call& call, policy::Plan plan, bool live_output)
      : session_(session.shared_from_this()),
        id_(call.id),
        live_output_(live_output),
        exact_bytes_(plan.request.exact_bytes),
        execution_(session.services(), *this, session.load(), std::move(plan), call.bytes) {
    session.add_call(id_, execution_);
  }

  static loop::Task<void> run(std::unique_ptr<ExecCall> call) {
    Session& session = *call->session_;
    try {
      ExecResult result = co_await call->execution_.run();
      call->execution_.abandon_stdin();
      session.reply(call->id_, result_json(std::move(result)));
    } catch (const std::exception&) {
      call->execution_.abandon_stdin();
      session.reply_with_error(call->id_);
    }
    session.withdraw(call->question_);
    session.remove_call(call->id_);
  }

  [[nodiscard]] const policy::Caller& caller() const override { return session_->caller(); }
  [[nodiscard]] int connection() const override { return session_->socket(); }
  [[nodiscard]] bool wants_live_output() const override { return live_output_; }
  [[nodiscard]] bool behind() const override { return session_->load().stalled; }

  void ask_approval(const std::string& id, const policy::Plan& plan, Answer answer) override {
    Json params = approval_json(plan);
    params["id"] = id;
    params["request"] = id_;
    question_ =
        session_->ask("approval.request", std::move(params),
                      [answer = std::move(answer)](const Json& reply) { answer(rejection_in(reply)); });
  }

  void output(Stream stream, std::string_view bytes) override {
    if (!live_output_) return;
    std::string content = exact_bytes_ ? base::to_base64(bytes) : whole_characters(stream, bytes);
    if (content.empty()) return;
    Json params{{"request", id_}, {"stream", name_of(stream)}};
    params[exact_bytes_ ? "base64" : "text"] = std::move(content);
    session_->notify("exec.output", std::move(params));
  }

 private:
  /// Holds back a character that is split across reads.
  std::string whole_characters(Stream stream, std::string_view bytes) {
    std::string& held = unfinished_.at(static_cast<std::size_t>(stream));
    held.append(bytes);
    const std::size_t ready = held.size() - (bytes.empty() ? 0 : base::unfinished_suffix(held));
    std::string text;
    base::append_valid_utf8(text, std::string_view(held).substr(0, ready));
    held.erase(0, ready);
    return text;
  }

  std::shared_ptr<Session> session_;
  Json id_;
  bool live_output_;
  bool exact_bytes_;
  std::uint64_t question_ = 0;
  std::array<std::string, 2> unfinished_;
  Execution execution_;
};

/// Null if that call has ended, which the client cannot always know yet.
Execution* named_call(const Session& session, Params& params) {
  const Json id = params.take("request");
  if (!id.is_number() && !id.is_string()) {
    throw Error(ErrorCode::kInvalidRequest,
                "request must be the JSON-RPC id of an exec call on this connection");
  }
  return session.find_call(id);
}

}  // namespace

void exec(Session& session, Call call) {
  if (call.id.is_null()) return;  // Nothing is run whose result nobody could get.
  if (session.find_call(call.id) != nullptr) {
    throw Error(ErrorCode::kInvalidRequest,
                "the id " + call.id.dump() + " belongs to a call that is in flight");
  }
  ExecParams params = read_exec_params(std::move(call.params));
  const Services& services = session.services();
  policy::Plan plan =
      policy::decide(services.policy, services.gaps, session.caller(), std::move(params.request));
  if (plan.backend == Backend::kDocker) {
    throw Error(ErrorCode::kCommandUnavailable, "this release has no docker back end: use namespace");
  }
  loop::spawn(ExecCall::run(std::make_unique<ExecCall>(session, call, std::move(plan), params.live_output)));
}

void exec_stdin(Session& session, Call call) {
  Params params(std::move(call.params), "request text base64 eof");
  Execution* execution = named_call(session, params);
  std::string bytes = params.bytes("text", "base64").value_or("");
  const bool eof = params.flag("eof");
  if (execution == nullptr) return session.reply(call.id, {{"written", false}});
  StdinFeed* feed = execution->open_stdin();
  if (feed == nullptr || feed->closed()) {
    throw Error(ErrorCode::kInvalidRequest,
                "that call's stdin is not open: it needs stdin_open, and no eof before");
  }
  const std::size_t cost = bytes.size() + kChunkOverhead;
  if (session.held_stdin() + cost > kMaxHeldStdin) {
    execution->stop(Status::kCancelled);  // Later chunks would otherwise reach it with a gap before them.
    throw Error(ErrorCode::kBusy,
                "64 MiB of stdin are waiting, so the command is cancelled: wait for each reply");
  }
  session.held_stdin() += cost;
  feed->write(std::move(bytes), [&session, id = call.id, cost](bool written) {
    session.reply(id, {{"written", written}});
    session.held_stdin() -= cost;
  });
  if (eof) feed->close();
}

void cancel(Session& session, Call call) {
  Params params(std::move(call.params), "request");
  Execution* execution = named_call(session, params);
  if (execution != nullptr) execution->stop(Status::kCancelled);
  session.reply(call.id, {{"cancelled", execution != nullptr}});
}

}  // namespace pinfold::supervisor
