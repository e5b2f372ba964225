#include "supervisor/rpc/exec_methods.hpp"

#include "supervisor/codeact/agent_loop.hpp"
#include "supervisor/exec/execution.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/pending.hpp"

namespace pinfold::supervisor {
namespace {

/// What a chunk of stdin costs to hold, besides its bytes.
constexpr std::size_t kChunkOverhead = 512;
/// Refusing, unlike ceasing to read, leaves the connection free for `cancel` and for answers.
constexpr std::size_t kMaxHeldStdin = 64 << 20;

loop::Task<Json> run(Execution& execution) {
  ExecResult result = co_await execution.run();
  co_return result_json(std::move(result));
}

loop::Task<Json> run_loop(AgentLoop& agent) {
  const CodeActResult result = co_await agent.run();
  co_return codeact_json(result);
}

/// Null if that call has ended, which the client cannot always know yet.
Job* named_call(const Session& session, Params& params) {
  const Json id = params.take("request");
  if (!id.is_number() && !id.is_string()) {
    throw Error(ErrorCode::kInvalidRequest, "request must be the JSON-RPC id of a call on this connection");
  }
  return session.find_call(id);
}

}  // namespace

void exec(Session& session, Call call) {
  ExecParams params = read_exec_params(std::move(call.params));
  const Live encoding = params.request.exact_bytes ? Live::kBase64 : Live::kText;
  Pending::start<Execution>(session, call, params.live_output ? encoding : Live::kNo, run,
                            std::move(params.request));
}

void codeact_run(Session& session, Call call) {
  Pending::start<AgentLoop>(session, call, Live::kNo, run_loop, read_codeact_params(std::move(call.params)));
}

void exec_stdin(Session& session, Call call) {
  Params params(std::move(call.params), "request text base64 eof");
  Job* execution = named_call(session, params);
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
  Job* execution = named_call(session, params);
  if (execution != nullptr) execution->stop(Status::kCancelled);
  session.reply(call.id, {{"cancelled", execution != nullptr}});
}

}  // namespace pinfold::supervisor
