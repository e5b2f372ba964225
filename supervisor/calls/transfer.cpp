#include "supervisor/calls/transfer.hpp"

#include "base/base64.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"
#include "supervisor/store/records.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/run/spawn.hpp"

namespace pinfold::supervisor {
namespace {

/// Without progress.
constexpr double kPatienceSeconds = 60;

}  // namespace

Transfer::Transfer(Services& services, Requester& requester, std::string sandbox, bool writes)
    : Job(services, requester), sandbox_(std::move(sandbox)), writes_(writes), plan_(decide()) {}

policy::Plan Transfer::decide() {
  const policy::Caller& caller = requester_.caller();
  handle_ = services_.sandboxes.find(caller.uid, sandbox_);
  return writes_ ? policy::decide_write(services_.policy, caller, handle_.sandbox->plan(), handle_.rights)
                 : policy::decide_use(services_.policy, caller, handle_.sandbox->plan());
}

Json Transfer::record(const std::string& path, Json members) const {
  members.update(sandbox_record(handle_.sandbox->id(), sandbox_));
  members.update({{"path", path},
                  {"caller", caller_json(requester_.caller())},
                  {"policy", plan_.policy->hash},
                  {"profile", plan_.profile->name},
                  {"backend", name_of(plan_.backend)}});
  if (handle_.rights.cwd) members["cwd"] = *handle_.rights.cwd;
  if (!plan_.request.labels.empty()) members["labels"] = plan_.request.labels;
  return members;
}

void Transfer::conclude_reading(std::string_view type, const std::string& path, Json members) {
  conclude(type, [&] { return record(path, members); }, ErrorCode::kCommandUnavailable, "the file was read");
}

init::Place Transfer::place() const {
  return {.cwd = handle_.rights.cwd.value_or(""),
          .native = handle_.sandbox->plan().backend == Backend::kNative};
}

init::Transferred Transfer::outcome(const InitState& state, bool in_time) const {
  if (!in_time) throw Error(ErrorCode::kCommandTimeout, "the file made no progress for a minute");
  if (state.transferred) return *state.transferred;
  if (state.failed) throw refusal(state.failed->cause, state.failed->message, state.failed->os_error);
  if (state.start_failed)
    throw Error(ErrorCode::kBusy, "the sandbox has no room for one more process",
                state.start_failed->os_error);
  throw Error(ErrorCode::kCommandEnvironmentInterrupted,
              "the sandbox was stopped or lost during the transfer");
}

loop::Task<init::Transferred> Transfer::read(init::ReadFile request, Sink sink) {
  InitLink* const reaper = co_await get_reaper(handle_.sandbox, *plan_.profile, Access::kReadsFile, nullptr);
  throw_if_stopped();
  request.place = place();
  auto ends = make_pipe();
  loop::Watch pipe(std::move(ends.first));
  reaper->send(request, {ends.second.get()});
  ends.second.reset();

  std::string buffer(64 << 10, '\0');
  bool in_time = true;
  bool readable = false;
  for (std::uint64_t left = request.max_bytes; in_time && !stopped() && left > 0; readable = false) {
    pipe.when(loop::Event::kReadable, [this, &readable] {
      readable = true;
      wakeup_.notify();
    });
    in_time = co_await wait_for([&readable] { return readable; }, kPatienceSeconds);
    const ssize_t count = ::read(pipe.fd(), buffer.data(), std::min<std::uint64_t>(buffer.size(), left));
    if (count == 0) break;
    if (count < 0) continue;
    sink(std::string_view(buffer).substr(0, static_cast<std::size_t>(count)));
    left -= static_cast<std::uint64_t>(count);
  }
  pipe.close();
  if (in_time) in_time = co_await wait_for([reaper] { return reaper->state().settled(); }, kPatienceSeconds);
  throw_if_stopped();  // Even if the reaper finished: what it sent may not all have been read.
  const init::Transferred done = outcome(reaper->state(), in_time);
  co_await await_client();
  co_return done;
}

loop::Task<init::Transferred> Transfer::write(init::WriteFile request, std::string bytes, Chunk chunk) {
  Json details;
  details["bytes"] = bytes.size();
  details["sha256"] = base::sha256_of(bytes);
  details["offset"] = request.offset ? Json(*request.offset) : Json();
  if (request.mode) details["mode"] = *request.mode;
  if (request.more) details["more"] = true;
  if (plan_.confirm) {
    Json shown = record(request.path, details);
    shown["method"] = "file.write";
    shown["base64"] = base::to_base64(bytes);
    co_await get_approval(plan_, [this] { return decide(); }, std::move(shown));
  }
  const std::function<base::Fd()> kept = [&chunk] { return chunk.take_reaper(); };
  InitLink* const reaper = co_await get_reaper(handle_.sandbox, *plan_.profile, Access::kWritesFile, kept);
  throw_if_stopped();
  // Beforehand. If the write fails, a refusal with the same id follows.
  services_.log.require("file.write", id(), [&] { return record(request.path, details); });
  request.place = place();
  request.file_bytes = plan_.limits.file_bytes;
  reaper->send(request, {base::memory_file(bytes).get()});
  // Not cut short by a cancel: the chunk is being written, and the next must not overtake it.
  const bool in_time =
      co_await wakeup_.until([reaper] { return reaper->state().settled(); }, loop::after(kPatienceSeconds));
  co_await check_workspace();
  const init::Transferred done = outcome(reaper->state(), in_time);
  if (request.more) {
    chunk.upload->reaper = reaper->copy_channel();
    chunk.upload->bytes += bytes.size();
    ++chunk.upload->chunks_written;
  }
  co_return done;
}

}  // namespace pinfold::supervisor
