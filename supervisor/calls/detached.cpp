#include "supervisor/calls/detached.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/run/plain_text.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kLatestBytes = 1 << 20;
/// How many ended commands are kept for each user, and in how much memory.
constexpr std::size_t kEndedKept = 64;
constexpr std::size_t kEndedBytes = 64 << 20;
constexpr std::size_t kLongestCharacter = 4;

double seconds_to_wait(std::optional<double> asked, double otherwise) {
  if (asked.value_or(0) < 0) invalid("wait_seconds must be from 0 up");
  return asked.value_or(otherwise);
}

/// Text ends between characters, while the rest of one may still come.
OutputChunk excerpt_of(const Detached& command, const protocol::ExecReadParams& params, std::size_t most) {
  OutputChunk chunk = command.read(params.stream.value_or(Stream::kStdout), params.offset.value_or(0), most);
  const std::size_t held = params.exact_bytes || chunk.eof ? 0 : base::unfinished_suffix(chunk.bytes);
  chunk.bytes.resize(chunk.bytes.size() - held);
  chunk.next_offset -= held;
  return chunk;
}

/// Waits for `done`, and then for the client. To give up waiting is no refusal.
loop::Task<void> watch(Job& job, const Detached& command, loop::Condition done, double seconds) {
  co_await job.cancel.wait(command.changed, std::move(done), seconds);
  job.concluded = true;
  job.cancel.throw_if_requested();
}

}  // namespace

OutputChunk Detached::read(Stream stream, std::uint64_t offset, std::size_t most) const {
  const Latest& latest = streams_.at(static_cast<std::size_t>(stream));
  const std::uint64_t written = latest.offset + latest.bytes.size();
  if (offset > written)
    invalid(fmt::format("offset {} is past the {} bytes written so far", offset, written));
  OutputChunk chunk{.offset = std::max(offset, latest.offset)};
  chunk.bytes = latest.bytes.substr(chunk.offset - latest.offset, most);
  chunk.next_offset = chunk.offset + chunk.bytes.size();
  chunk.eof = !job && chunk.next_offset == written;
  return chunk;
}

std::size_t Detached::memory_bytes() const {
  return (result ? bytes_in(*result) : 0) + streams_[0].bytes.capacity() + streams_[1].bytes.capacity();
}

std::shared_ptr<Question> Detached::ask(std::string_view method, Json params) {
  if (!begun()) return starter_->ask(method, std::move(params));
  auto hopeless = std::make_shared<Question>();
  hopeless->reply.emplace();
  return hopeless;
}

void Detached::notify(std::string_view method, Json params) {
  if (!begun()) starter_->notify(method, std::move(params));
}

void Detached::on_started() {
  starter_ = nullptr;
  changed.notify();
}

void Detached::output(Stream stream, std::string_view bytes) {
  Latest& latest = streams_.at(static_cast<std::size_t>(stream));
  if (latest.bytes.size() + bytes.size() > 2 * kLatestBytes) {
    const std::size_t dropped = latest.bytes.size() - kLatestBytes;
    latest.bytes.erase(0, dropped);
    latest.offset += dropped;
  }
  latest.bytes.append(bytes);
  changed.notify();
}

loop::Task<Json> Detachments::start(Call& call, ExecRequest request) {
  if (!request.sandbox || request.context || !request.tools.empty())
    invalid("detach needs a lasting sandbox, and goes with no context or tools");
  Job& starter = call.begin(queue_);
  const auto command = std::make_shared<Detached>(call);
  command->sandbox = registry_.find(call.caller().uid, *request.sandbox).sandbox;
  command->job = std::make_unique<Job>(queue_, *command, owners_[call.caller().uid].load,
                                       starter.effort.bytes, &ending_);
  command->id = command->job->id;
  command->job->asked = std::move(starter.asked);
  starter.concluded = true;  // The command records its own refusal.

  const loop::Subscription passing_on = starter.cancel.changed.subscribe([&] {
    if (command->job) command->job->cancel.request(*starter.cancel.status());
  });
  loop::spawn(run(command, std::move(request)));
  co_await loop::until(command->changed, [&command] { return command->begun(); });
  if (command->error) throw Error(*command->error);
  starter.cancel.throw_if_requested();
  co_return protocol::to_json(protocol::ExecDetached{command->id});
}

loop::Task<void> Detachments::run(std::shared_ptr<Detached> command, ExecRequest request) {
  Job& job = *command->job;
  by_id_[command->id] = command;
  ++running_;
  try {
    const Step no_loop;
    command->result = co_await commands_.execute(job, std::move(request), no_loop);
  } catch (const std::exception&) {
    command->error = current_refusal();
    command->result = std::move(job.withheld);
  }
  if (command->error && !job.concluded)
    co_await refusals_.record(job.id, job.caller(), *command->error, std::move(job.asked));
  command->job.reset();
  if (command->begun() || command->result) {
    keep_result(command);
  } else {
    by_id_.erase(command->id);
  }
  command->on_started();
  --running_;
  one_ended_.notify();
}

void Detachments::keep_result(const std::shared_ptr<Detached>& command) {
  auto& ended = owners_[command->caller().uid].ended;
  ended.push_back(command);
  std::size_t bytes = 0;
  for (const auto& kept : ended) bytes += kept->memory_bytes();
  for (; ended.size() > kEndedKept || bytes > kEndedBytes; ended.pop_front()) {
    bytes -= ended.front()->memory_bytes();
    by_id_.erase(ended.front()->id);
  }
}

std::shared_ptr<Detached> Detachments::find(const policy::Caller& caller, const std::string& id,
                                            bool uses) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second->caller().uid != caller.uid)
    throw Error(ErrorCode::kNotFound,
                fmt::format("you have no detached command '{:.64}'; it may have ended long ago", id));
  if (const auto sandbox = found->second->sandbox.lock(); sandbox && uses)
    policy::decide_use(policy_, caller, *sandbox->plan());
  return found->second;
}

Json Detachments::list(Call& call, const protocol::Empty& /*params*/) {
  protocol::ExecListResult result;
  for (const auto& [id, command] : by_id_) {
    if (command->caller().uid == call.caller().uid) result.executions.push_back(id);
  }
  return protocol::to_json(std::move(result));
}

loop::Task<Json> Detachments::read(Call& call, protocol::ExecReadParams params) {
  const auto command = find(call.caller(), params.execution);
  const std::size_t most = std::min(params.max_bytes.value_or(kChunkBytes), kChunkBytes);
  if (params.exact_bytes && params.plain_text) invalid("give only one of exact_bytes and plain_text");
  if (most < kLongestCharacter) invalid("max_bytes must be at least 4, which holds any character");
  const double seconds = seconds_to_wait(params.wait_seconds, 0);
  Job& job = call.begin(queue_);
  co_await watch(
      job, *command,
      [&] { return !command->job || !excerpt_of(*command, params, kLongestCharacter).bytes.empty(); },
      seconds);
  co_await job.await_client(most);
  OutputChunk chunk = excerpt_of(*command, params, most);
  protocol::ExecReadResult result{.offset = chunk.offset, .next_offset = chunk.next_offset, .eof = chunk.eof};
  const loop::Effort effort{call.caller().uid, chunk.bytes.size()};
  Json json;
  co_await loop::offload(effort, [&] {
    if (params.exact_bytes) {
      result.data = std::move(chunk.bytes);
    } else if (params.plain_text) {
      result.text = plain_text(chunk.bytes);
    } else {
      base::append_valid_utf8(result.text.emplace(), chunk.bytes);
    }
    json = protocol::to_json(std::move(result));
  });
  co_return json;
}

loop::Task<Json> Detachments::wait(Call& call, protocol::ExecWaitParams params) {
  const auto command = find(call.caller(), params.execution);
  const double seconds = seconds_to_wait(params.wait_seconds, loop::kForever);
  Job& job = call.begin(queue_);
  co_await watch(job, *command, [&command] { return !command->job; }, seconds);
  if (command->job) co_return protocol::to_json(protocol::ExecWaitResult{});
  if (command->error && command->result) {
    const bool recorded = co_await log_.catch_up();
    if (recorded) command->error.reset();
  }
  if (command->error) throw Error(*command->error);
  const loop::Effort effort{call.caller().uid, bytes_in(*command->result)};
  co_await job.await_client(effort.bytes);
  Json json;
  co_await loop::offload(effort,
                         [&] { json = protocol::to_json(protocol::ExecWaitResult{command->result}); });
  co_return json;
}

loop::Task<void> Detachments::await_none() {
  co_await loop::until(one_ended_, [this] { return running_ == 0; });
}

}  // namespace pinfold::supervisor
