#include "supervisor/rpc/exec_methods.hpp"

#include <csignal>
#include <cstring>

#include "supervisor/calls/agent_loop.hpp"
#include "supervisor/calls/execution.hpp"
#include "supervisor/rpc/detached_methods.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/pending.hpp"

namespace pinfold::supervisor {
namespace {

/// What a chunk of stdin costs to hold, besides its bytes.
constexpr std::size_t kChunkOverhead = 512;
/// Refusing, unlike ceasing to read, leaves the connection free for `cancel` and for answers.
constexpr std::size_t kMaxHeldStdin = 64 << 20;
constexpr std::size_t kMaxDetachedChunks = 8;

loop::Task<Json> run(Execution& execution) {
  ExecResult result = co_await execution.run();
  co_return result_json(std::move(result));
}

loop::Task<Json> run_loop(AgentLoop& agent) {
  const CodeActResult result = co_await agent.run();
  co_return codeact_json(result);
}

struct Target {
  /// Null if it has ended, which the client cannot always know yet.
  Job* job = nullptr;
  bool detached = false;

  [[nodiscard]] Execution* execution() const {
    auto* const found = dynamic_cast<Execution*>(job);
    if (job != nullptr && found == nullptr) invalid("that call is no command");
    return found;
  }
};

/// With `uses`, the policy must still let the caller use its sandbox.
Target target_in(Session& session, Params& params, bool uses = true) {
  const Json id = params.take("request");
  const auto execution = params.text("execution");
  if (execution ? !id.is_null() : !id.is_number() && !id.is_string())
    invalid(
        "give one of request, the JSON-RPC id of a call on this connection, and execution, a detached "
        "command's id");
  if (!execution) return {session.find_call(id)};
  const auto command = session.services().detached.find(session.caller().uid, *execution);
  if (uses) command->check_use(session.caller());
  return {command->execution(), true};
}

int signal_in(Params& params) {
  const Json signal = params.take("signal");
  for (int number = 1; number < NSIG; ++number) {
    const char* name = ::sigabbrev_np(number);
    if (signal == number || (name != nullptr && (signal == name || signal == std::string("SIG") + name)))
      return number;
  }
  invalid(R"(signal must be a name, such as "INT", or a number)");
}

}  // namespace

void exec(Session& session, Call call) {
  ExecParams params = read_exec_params(std::move(call.params));
  if (params.detach && params.live_output) invalid("a detached command has no live output: use exec.read");
  if (params.detach) return start_detached(session, call, std::move(params.request));
  const Live encoding = params.request.exact_bytes ? Live::kBase64 : Live::kText;
  Pending::start<Execution>(session, call, params.live_output ? encoding : Live::kNo, run,
                            std::move(params.request));
}

void codeact_run(Session& session, Call call) {
  Pending::start<AgentLoop>(session, call, Live::kNo, run_loop, read_codeact_params(std::move(call.params)));
}

void exec_stdin(Session& session, Call call) {
  Params params(std::move(call.params), "request execution text base64 eof");
  const auto [execution, detached] = target_in(session, params);
  std::string bytes = params.bytes("text", "base64").value_or("");
  const bool eof = params.flag("eof");
  if (execution == nullptr) return session.reply(call.id, {{"written", false}});
  StdinFeed* feed = execution->open_stdin();
  if (feed == nullptr || feed->closed()) {
    throw Error(ErrorCode::kInvalidRequest,
                "that call's stdin is not open: it needs stdin_open, and no eof before");
  }
  // A connection's bound would not do, as a new one could always bring more.
  if (detached && (feed->waiting_chunks() >= kMaxDetachedChunks || bytes.size() > kChunkBytes))
    throw Error(ErrorCode::kBusy,
                "a detached command takes chunks of 512 KiB, and 8 may wait: wait for each reply");
  const std::size_t cost = bytes.size() + kChunkOverhead;
  if (session.held_stdin() + cost > kMaxHeldStdin) {
    execution->stop(Status::kCancelled);  // Later chunks would otherwise reach it with a gap before them.
    throw Error(ErrorCode::kBusy,
                "64 MiB of stdin are waiting, so the command is cancelled: wait for each reply");
  }
  session.held_stdin() += cost;
  feed->write(std::move(bytes), [weak = session.weak_from_this(), id = call.id, cost](bool written) {
    const auto asker = weak.lock();
    if (!asker) return;
    asker->reply(id, {{"written", written}});
    asker->held_stdin() -= cost;
  });
  if (eof) feed->close();
}

void exec_resize(Session& session, Call call) {
  Params params(std::move(call.params), "request execution rows columns");
  Execution* const execution = target_in(session, params).execution();
  const TtySize size = read_tty_size(params);
  if (execution != nullptr) execution->resize(size);
  session.reply(call.id, Json::object());
}

void exec_signal(Session& session, Call call) {
  Params params(std::move(call.params), "request execution signal");
  Execution* const execution = target_in(session, params).execution();
  const int number = signal_in(params);
  const bool sent = execution != nullptr && execution->signal(number);
  if (sent)
    session.services().log.note("exec.signal", random_id(), [&] {
      return session.record({{"exec", execution->id()}, {"signal", number}});
    });
  session.reply(call.id, {{"sent", sent}});
}

void cancel(Session& session, Call call) {
  Params params(std::move(call.params), "request execution");
  Job* execution = target_in(session, params, false).job;
  if (execution != nullptr) execution->stop(Status::kCancelled);
  session.reply(call.id, {{"cancelled", execution != nullptr}});
}

}  // namespace pinfold::supervisor
