#include "supervisor/calls/transfer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/base64.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"
#include "policy/validate.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/run/spawn.hpp"
#include "supervisor/sandbox/change_text.hpp"
#include "supervisor/sandbox/disk_write.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kSinkBytes = 1 << 20;
constexpr int kWidePipeBytes = 256 << 10;

Json transfer_record(const Job& job, const Decision& decision, const Target& target, Json members) {
  const policy::Plan& plan = *decision.plan;
  members.update(sandbox_record(decision.handle.sandbox->id(), target.sandbox));
  members.update(
      {{"path", target.path}, {"profile", plan.profile->name}, {"backend", name_of(plan.backend)}});
  if (plan.request.cwd) members["cwd"] = *plan.request.cwd;
  if (plan.request.user) members["user"] = *plan.request.user;
  if (!plan.request.labels.empty()) members["labels"] = plan.request.labels;
  return call_record(job.caller(), *plan.policy, std::move(members));
}

/// A rescue has the staged files only at /workspace, and not at their path on the host.
std::string path_to_read(const policy::Plan& plan, const std::string& path) {
  if (!plan.rescued_workspace || !base::is_within(path, *plan.rescued_workspace)) return path;
  return "/workspace/" + path.substr(plan.rescued_workspace->size());
}

init::Transferred transferred_in(const InitState& said, bool in_time) {
  if (!in_time) throw Error(ErrorCode::kCommandTimeout, "the file made no progress for a minute");
  if (said.transferred) return *said.transferred;
  if (said.failed) throw Error(refusal(*said.failed).code(), said.failed->message, said.failed->os_error);
  if (said.start_failed)
    throw Error(ErrorCode::kBusy, "the sandbox has no room for one more process",
                said.start_failed->os_error);
  throw Error(ErrorCode::kCommandEnvironmentInterrupted,
              "the sandbox was stopped or lost during the transfer");
}

/// Reads `pipe` to its end, or for `most` bytes. Returns false if nothing came for too long.
loop::Task<bool> read_pipe(loop::Watch& pipe, std::uint64_t most, std::string& bytes,
                           const Transfers::Sink& sink, loop::Cancellation& cancel) {
  static std::array<char, kWidePipeBytes> buffer;
  for (std::uint64_t total = 0; total < most && !cancel.requested();) {
    const bool in_time = co_await cancel.wait_for(pipe, loop::Event::kReadable, kProgressSeconds);
    if (!in_time) co_return false;
    const ssize_t count =
        ::read(pipe.fd(), buffer.data(), std::min<std::uint64_t>(buffer.size(), most - total));
    if (count == 0) break;
    if (count < 0) continue;
    if (total == 0 && count >= kWidePipeBytes / 4) ::fcntl(pipe.fd(), F_SETPIPE_SZ, kWidePipeBytes);
    total += static_cast<std::uint64_t>(count);
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
    if (!sink || bytes.size() < kSinkBytes) continue;
    co_await sink(bytes);
    bytes.clear();
  }
  co_return true;
}

}  // namespace

void Target::check() const {
  policy::validate_path("path", path);
  if (path.empty()) invalid("path is empty");
  policy::validate_user(user);
}

loop::Task<void> try_location(Job& job, const policy::Plan& plan) {
  InitLink* const reaper = co_await job.lease->open_task();
  job.cancel.throw_if_requested();
  reaper->send(init::TryLocation{location_of(plan)});
  const bool in_time = co_await job.cancel.wait(
      reaper->changed, [reaper] { return reaper->state().settled(); }, kProgressSeconds);
  job.cancel.throw_if_requested();
  transferred_in(reaper->state(), in_time);
}

loop::Task<Transfers::Read> Transfers::read(Job& job, const Target& target, init::ReadFile request, Sink sink,
                                            base::Fd kept) {
  Read read;
  read.decision =
      co_await admission_.join_to_read(job, target.sandbox, target.user, target.path, request.folder);
  co_await Admission::get_turn(job, *read.decision.plan->profile);
  job.cancel.throw_if_requested();
  job.lease->caller = job.caller();
  co_await job.lease->secure(false);
  InitLink* const reaper = co_await job.lease->open_task(std::move(kept));
  job.cancel.throw_if_requested();

  request.location = location_of(*read.decision.plan);
  request.path = path_to_read(*read.decision.plan, target.path);
  auto ends = make_pipe();
  loop::Watch pipe(std::move(ends.first));
  reaper->send(request, {ends.second.get()});
  ends.second.reset();
  bool in_time = co_await read_pipe(pipe, request.max_bytes, read.bytes, sink, job.cancel);
  pipe.close();
  if (in_time)
    in_time = co_await job.cancel.wait(
        reaper->changed, [reaper] { return reaper->state().settled(); }, kProgressSeconds);
  // Even if the reaper has finished, what it sent may not all have been read.
  job.cancel.throw_if_requested();
  read.done = transferred_in(reaper->state(), in_time);
  if (request.folder && !read.done.eof) read.reaper = reaper->copy_channel();
  co_return read;
}

loop::Task<void> Transfers::record_read(Job& job, const Read& read, std::string_view type,
                                        const Target& target, Log::Members members) {
  co_await job.conclude(
      log_, type, [&] { return transfer_record(job, read.decision, target, members()); },
      ErrorCode::kCommandUnavailable, "the file was read", read.bytes.size());
}

loop::Task<protocol::FileWriteResult> Transfers::write(Job& job, const Target& target, Write piece,
                                                       Chunk chunk, std::shared_ptr<loop::Turnstile> line) {
  init::WriteFile& request = piece.request;
  const std::string& bytes = piece.bytes;
  Json& details = piece.details;
  const char* const method = request.folder ? "folder.write" : "file.write";
  std::optional<loop::Turnstile::Place> place(std::in_place, std::move(line));
  const Admission::Decide decide = [&] {
    return admission_.decide_transfer(job, target.sandbox, target.user, true);
  };
  Decision decision = co_await decide();
  // A stop interrupts a write that only waits for the one before it, but does not wait for an approval.
  if (!decision.plan->confirm) co_await Admission::join(job, decision.handle.sandbox);
  co_await place->reach_front(job.cancel);
  job.cancel.throw_if_requested();

  job.effort.bytes = bytes.size();
  Json shown;
  base::Fd content;
  co_await loop::offload(job.effort, [&] {
    details.update({{"bytes", bytes.size()},
                    {"sha256", base::sha256_of(bytes)},
                    {"offset", request.offset ? Json(*request.offset) : Json()}});
    if (request.mode) details["mode"] = *request.mode;
    if (request.more) details["more"] = true;
    if (!decision.plan->confirm) return;
    shown = transfer_record(job, decision, target, details);
    shown["method"] = method;
    shown["base64"] = base::to_base64(bytes);
  });
  co_await admission_.get_approval(job, decision, decide, std::move(shown));
  if (!job.lease) co_await Admission::join(job, decision.handle.sandbox);
  co_await Admission::get_turn(job, *decision.plan->profile);
  job.cancel.throw_if_requested();
  Lease& lease = *job.lease;
  co_await loop::offload(job.effort, [&] { content = base::memory_file(bytes); });
  lease.caller = job.caller();
  co_await lease.secure(true);
  job.cancel.throw_if_requested();
  DiskWrite metered(lease);
  co_await metered.begin(job.cancel, target.path, bytes.size(), chunk.upload ? chunk.upload->bytes : 0);
  InitLink* const reaper = co_await lease.open_task(chunk.take_reaper());
  job.cancel.throw_if_requested();

  // The record comes first. If the write fails, a refusal with the same id follows.
  const loop::Effort for_record{job.effort.owner, rough_bytes(details)};
  co_await log_.require(
      method, job.id, [&] { return transfer_record(job, decision, target, details); }, for_record);
  request.location = location_of(*decision.plan);
  request.path = target.path;
  request.file_bytes = decision.plan->limits.file_bytes;
  reaper->send(request, {content.get()});
  // Cancelling does not cut this short: the chunk is being written, and the next must not overtake it.
  const bool in_time = co_await loop::until(
      reaper->changed, [reaper] { return reaper->state().settled(); }, loop::after(piece.seconds));
  co_await metered.finish();
  co_await lease.check_workspace();
  const InitState said = reaper->state();
  protocol::FileWriteResult result{.notices = lease.notices};
  if (!request.more) {
    TakenChanges taken = co_await lease.take_changes(job.id);
    // The next write need not wait for an approver.
    place.reset();
    co_await changes_.seek_approval(job, *decision.plan, taken);
    if (taken.failure && said.transferred) {
      throw Error(taken.failure->code(),
                  std::string("it was written in the sandbox, but no change set could be made: ") +
                      taken.failure->what());
    }
    result.notices.insert(result.notices.end(), taken.notices.begin(), taken.notices.end());
    result.changes = taken.for_result();
  }
  result.file_bytes = transferred_in(said, in_time).file_bytes;
  if (request.more) {
    chunk.upload->reaper = reaper->copy_channel();
    chunk.upload->bytes += bytes.size();
    ++chunk.upload->chunks_written;
  }
  co_return result;
}

}  // namespace pinfold::supervisor
