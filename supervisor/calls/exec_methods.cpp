#include "supervisor/calls/exec_methods.hpp"

#include <csignal>
#include <cstring>

#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

/// What a chunk of stdin costs to hold, besides its bytes.
constexpr std::size_t kChunkOverhead = 2048;
/// Refusing, unlike ceasing to read, leaves the connection free for `cancel` and for answers.
constexpr std::size_t kMaxHeldStdin = 64 << 20;
constexpr std::size_t kMaxDetachedChunks = 8;

Controls* controls_of(Job* job) {
  if (job != nullptr && !job->controls) invalid("that call is no command");
  return job != nullptr ? &*job->controls : nullptr;
}

int signal_number(const Json& signal) {
  for (int number = 1; number < NSIG; ++number) {
    const char* name = ::sigabbrev_np(number);
    if (signal == number || (name != nullptr && (signal == name || signal == std::string("SIG") + name)))
      return number;
  }
  invalid(R"(signal must be a name, such as "INT", or a number)");
}

}  // namespace

loop::Task<Json> ExecMethods::exec(Call& call, protocol::ExecParams params) {
  if (params.detach && params.live_output) invalid("a detached command has no live output: use exec.read");
  if (params.detach) co_return co_await detached_.start(call, std::move(params.request));
  if (params.live_output)
    call.live_output = params.request.exact_bytes ? LiveOutput::kBase64 : LiveOutput::kText;
  const Step no_loop;
  ExecResult result = co_await commands_.execute(call.begin(queue_), std::move(params.request), no_loop);
  const loop::Effort effort{call.caller().uid, bytes_in(result)};
  co_return co_await result_json(effort, std::move(result));
}

Job* ExecMethods::find(Call& call, const Json& request, const std::optional<std::string>& execution,
                       bool uses) const {
  if (execution ? !request.is_null() : !request.is_number() && !request.is_string())
    invalid(
        "give one of request, the JSON-RPC id of a call on this connection, and execution, a detached "
        "command's id");
  if (execution) return detached_.find(call.caller(), *execution, uses)->job.get();
  const auto found = call.client.jobs.find(request);
  return found != call.client.jobs.end() ? found->second : nullptr;
}

loop::Task<Json> ExecMethods::write_stdin(Call& call, protocol::ExecStdinParams params) {
  Job* const job = find(call, params.request, params.execution);
  if (job == nullptr) co_return protocol::to_json(protocol::ExecStdinResult{false});
  StdinFeed* const feed = job->controls ? job->controls->open_stdin() : nullptr;
  if (feed == nullptr || feed->closed())
    invalid("that call's stdin is not open: it needs stdin_open, and no eof before");
  std::string bytes = std::move(params.data).value_or("");
  // A connection's bound would not do, as a new one could always bring more.
  if (params.execution && (feed->waiting_chunks() >= kMaxDetachedChunks || bytes.size() > kChunkBytes))
    throw Error(ErrorCode::kBusy,
                "a detached command takes chunks of 512 KiB, and 8 may wait: wait for each reply");
  const std::size_t cost = bytes.size() + kChunkOverhead;
  if (call.client.held_stdin + cost > kMaxHeldStdin) {
    job->cancel.request(Status::kCancelled);  // Later chunks would otherwise reach it with a gap before them.
    throw Error(ErrorCode::kBusy,
                "64 MiB of stdin are waiting, so the command is cancelled: wait for each reply");
  }
  ++call.client.stdin_chunks;
  call.client.held_stdin += cost;
  call.release_line();
  const auto chunk = feed->write(std::move(bytes));
  if (params.eof) feed->close();
  // A detached command may never take it. Any other ends when its client does.
  loop::Cancellation never;
  loop::Cancellation& cancel = params.execution ? call.client.gone : never;
  co_await cancel.wait(chunk->changed, [&chunk] { return chunk->written.has_value(); });
  --call.client.stdin_chunks;
  call.client.held_stdin -= cost;
  co_return protocol::to_json(protocol::ExecStdinResult{chunk->written.value_or(false)});
}

Json ExecMethods::resize(Call& call, const protocol::ExecResizeParams& params) {
  if (Controls* const controls = controls_of(find(call, params.request, params.execution)))
    controls->resize({params.rows, params.columns});
  return Json::object();
}

loop::Task<Json> ExecMethods::signal(Call& call, protocol::ExecSignalParams params) {
  Job* const job = find(call, params.request, params.execution);
  Controls* const controls = controls_of(job);
  const int number = signal_number(params.signal);
  const bool sent = controls != nullptr && controls->signal(number);
  if (sent) {
    Json record = call_record(call.caller(), *policy_, {{"exec", job->id}, {"signal", number}});
    co_await log_.record("exec.signal", random_id(), [&record] { return std::move(record); });
  }
  co_return protocol::to_json(protocol::ExecSignalResult{sent});
}

Json ExecMethods::cancel(Call& call, const protocol::CancelParams& params) {
  Job* const job = find(call, params.request, params.execution, false);
  if (job != nullptr) job->cancel.request(Status::kCancelled);
  return protocol::to_json(protocol::CancelResult{job != nullptr});
}

}  // namespace pinfold::supervisor
