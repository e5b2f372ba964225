#include "supervisor/calls/detached.hpp"

#include "supervisor/store/records.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/calls/execution.hpp"
#include "supervisor/rpc/exec_json.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kLatestBytes = 1 << 20;
/// For each user.
constexpr std::size_t kEndedKept = 64;
constexpr std::size_t kEndedBytes = 64 << 20;

}  // namespace

Detached::Detached(Services& services, Requester& starter, ExecRequest request)
    : services_(services),
      starter_(&starter),
      caller_(starter.caller()),
      request_bytes_(starter.request_bytes()) {
  if (!request.sandbox || request.context || !request.tools.empty())
    throw Error(ErrorCode::kInvalidRequest,
                "detach needs a lasting sandbox, and goes with no context or tools");
  sandbox_ = services.sandboxes.find(caller_.uid, *request.sandbox).sandbox;
  execution_ = std::make_unique<Execution>(services, *this, std::move(request));
  id_ = execution_->id();
}

Detached::~Detached() = default;

loop::Task<void> Detached::run(std::shared_ptr<Detached> self) {
  try {
    ExecResult result = co_await self->execution_->run();
    self->result = result_json(std::move(result));
    self->result_bytes_ = json_bytes(self->result);
  } catch (const std::exception&) {
    self->error = current_refusal();
    if (auto& withheld = self->execution_->withheld) {
      self->result = result_json(std::move(*withheld));
      self->result_bytes_ = json_bytes(self->result);
    }
    Json asked;
    asked["method"] = "exec";
    if (!self->execution_->concluded()) self->note_refusal(self->id_, *self->error, asked);
  }
  self->execution_.reset();
  self->on_started();
  self->services_.detached.retire(self);
}

void Detached::check_use(const policy::Caller& caller) const {
  if (const auto sandbox = sandbox_.lock()) policy::decide_use(services_.policy, caller, sandbox->plan());
}

std::uint64_t Detached::written(Stream stream) const {
  const Latest& latest = streams_.at(static_cast<std::size_t>(stream));
  return latest.offset + latest.bytes.size();
}

OutputChunk Detached::read(Stream stream, std::uint64_t offset, std::size_t most) const {
  const Latest& latest = streams_.at(static_cast<std::size_t>(stream));
  if (offset > written(stream))
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("offset {} is past the {} bytes written so far", offset, written(stream)));
  OutputChunk chunk{.offset = std::max(offset, latest.offset)};
  chunk.bytes = latest.bytes.substr(chunk.offset - latest.offset, most);
  chunk.next_offset = chunk.offset + chunk.bytes.size();
  chunk.eof = !execution_ && chunk.next_offset == written(stream);
  return chunk;
}

std::size_t Detached::memory_bytes() const {
  return result_bytes_ + streams_[0].bytes.capacity() + streams_[1].bytes.capacity();
}

Queue::Load& Detached::load() { return services_.detached.owners_[caller_.uid].load; }

std::uint64_t Detached::ask(std::string_view method, Json params, Handler handler) {
  return begun() ? 0 : starter_->ask(method, std::move(params), std::move(handler));
}

void Detached::withdraw(std::uint64_t question) {
  if (!begun()) starter_->withdraw(question);
}

void Detached::note_refusal(const std::string& record_id, const Error& refusal, const Json& asked) {
  ++services_.tally.refusals[refusal.code()];
  services_.log.note(audit::kRefusal, record_id,
                     [&] { return refusal_record(caller_, *services_.policy, refusal, asked); });
}

void Detached::notify(std::string_view method, Json params) {
  if (!begun()) starter_->notify(method, std::move(params));
}

void Detached::on_started() {
  starter_ = nullptr;
  tell_watchers();
}

void Detached::output(Stream stream, std::string_view bytes) {
  Latest& latest = streams_.at(static_cast<std::size_t>(stream));
  if (latest.bytes.size() + bytes.size() > 2 * kLatestBytes) {
    const std::size_t dropped = latest.bytes.size() - kLatestBytes;
    latest.bytes.erase(0, dropped);
    latest.offset += dropped;
  }
  latest.bytes.append(bytes);
  tell_watchers();
}

void Detached::tell_watchers() const {
  for (const loop::Callback& watcher : watchers) watcher();
}

void Detachments::start(const std::shared_ptr<Detached>& command) {
  by_id_[command->id()] = command;
  ++running_;
  loop::spawn(Detached::run(command));
}

std::shared_ptr<Detached> Detachments::find(std::uint32_t owner, const std::string& id) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second->caller().uid != owner)
    throw Error(ErrorCode::kNotFound,
                fmt::format("you have no detached command '{:.64}'; it may have ended long ago", id));
  return found->second;
}

void Detachments::retire(const std::shared_ptr<Detached>& command) {
  auto& ended = owners_[command->caller().uid].ended;
  ended.push_back(command);
  std::size_t bytes = 0;
  for (const auto& kept : ended) bytes += kept->memory_bytes();
  for (; ended.size() > kEndedKept || bytes > kEndedBytes; ended.pop_front()) {
    bytes -= ended.front()->memory_bytes();
    by_id_.erase(ended.front()->id());
  }
  if (--running_ == 0 && on_idle_) on_idle_();
}

bool Detachments::end_all(loop::Callback on_idle) {
  on_idle_ = std::move(on_idle);
  for (const auto& [id, command] : by_id_) {
    if (Execution* execution = command->execution()) execution->stop(Status::kEnvironmentInterrupted);
  }
  return running_ == 0;
}

}  // namespace pinfold::supervisor
