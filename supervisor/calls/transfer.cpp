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
/// If a client sends nothing for this long, the pieces that have come are written without waiting for a
/// batch.
constexpr double kClientPauseSeconds = 0.01;

Json transfer_record(const Job& job, const Decision& decision, const Target& target, Json members) {
  const policy::Plan& plan = *decision.plan;
  members.update(sandbox_record(decision.handle.sandbox->id(), target.sandbox));
  members.update(
      {{"path", target.path}, {"profile", plan.profile->name}, {"backend", name_of(plan.backend)}});
  if (plan.request.workspace) members["workspace"] = *plan.request.workspace;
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

/// The same into pieces. What is left over stays in the piece that is being filled.
loop::Task<bool> read_pieces(loop::Watch& pipe, std::uint64_t most, PieceQueue& queue,
                             loop::Cancellation& cancel) {
  // Only wide streams ask for more than a piece, and they are few enough to have larger pipes.
  const int pipe_bytes = most > kPieceBytes ? static_cast<int>(kPieceBytes) : kWidePipeBytes;
  for (std::uint64_t total = 0; total < most && !cancel.requested();) {
    const bool in_time = co_await cancel.wait_for(pipe, loop::Event::kReadable, kProgressSeconds);
    if (!in_time) co_return false;
    Piece& piece = queue.filling();
    const std::span<char> room = piece.room(kPieceBytes);
    const ssize_t count = ::read(pipe.fd(), room.data(), std::min<std::uint64_t>(room.size(), most - total));
    if (count == 0) break;
    if (count < 0) continue;
    if (total == 0 && count >= kWidePipeBytes / 16) ::fcntl(pipe.fd(), F_SETPIPE_SZ, pipe_bytes);
    total += static_cast<std::uint64_t>(count);
    piece.grow(static_cast<std::size_t>(count));
    if (piece.bytes().size() == kPieceBytes) queue.push();
  }
  co_return true;
}

/// Gives each piece's `details` what its record and an approver are told of it.
void describe_pieces(const Transfers::Write& batch) {
  const init::WriteFile& request = batch.request;
  std::optional<std::uint64_t> offset = request.offset;
  for (Piece* piece : batch.pieces) {
    if (piece->sha256.empty()) piece->sha256 = base::sha256_of(piece->bytes());
    Json& details = piece->details;
    details["bytes"] = piece->bytes().size();
    details["sha256"] = piece->sha256;
    details["offset"] = offset ? Json(*offset) : Json();
    if (request.mode) details["mode"] = *request.mode;
    if (request.more || piece != batch.pieces.back()) details["more"] = true;
    if (offset) *offset += piece->bytes().size();
  }
}

/// Receives until the queue is full, the stream ends, or the client pauses after a whole piece.
loop::Task<void> receive_pieces(Streams::Open& from_client, PieceQueue& queue, std::size_t piece_bytes,
                                const Transfers::Inspect& inspect) {
  while (!from_client.ended() && queue.size() < from_client.most_pieces()) {
    const double pause_seconds = queue.size() > 0 ? kClientPauseSeconds : loop::kForever;
    const bool whole = co_await from_client.receive(queue.filling(), piece_bytes, pause_seconds);
    if (!whole) break;
    if (inspect) co_await inspect(queue.filling(), from_client.ended());
    queue.push();
  }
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
  std::string bytes;
  const Drain drain = [&](loop::Watch& pipe) {
    return read_pipe(pipe, request.max_bytes, bytes, sink, job.cancel);
  };
  Read read = co_await read_through(job, target, request, drain, std::move(kept));
  read.bytes = std::move(bytes);
  co_return read;
}

loop::Task<Transfers::Read> Transfers::read_through(Job& job, const Target& target, init::ReadFile request,
                                                    const Drain& drain, base::Fd kept) {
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
  bool in_time = co_await drain(pipe);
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

loop::Task<init::Transferred> Transfers::read_batch(Job& job, const Target& target, init::ReadFile request,
                                                    PieceQueue& queue) {
  const std::size_t first = queue.size();
  const Drain drain = [&](loop::Watch& pipe) {
    return read_pieces(pipe, request.max_bytes, queue, job.cancel);
  };
  const Read read = co_await read_through(job, target, request, drain, base::Fd());
  job.release();
  if (queue.size() == first || !queue.filling().bytes().empty()) queue.push();
  for (std::size_t index = first; index < queue.size(); ++index) {
    Piece& piece = queue[index];
    piece.details = transfer_record(job, read.decision, target,
                                    {{"offset", request.offset}, {"bytes", piece.bytes().size()}});
    request.offset += piece.bytes().size();
  }
  co_return read.done;
}

loop::Task<protocol::FileReadResult> Transfers::read_to_stream(Call& call, Job& job, const Target& target,
                                                               std::uint64_t offset,
                                                               std::uint64_t max_bytes) {
  co_await streams_.await_room(job.effort.owner, job.cancel);
  Streams::Open to_client(streams_, call, Streams::Direction::kToClient, job.cancel);
  PieceQueue queue(job.effort.owner);
  init::Transferred done;
  std::uint64_t taken = 0;
  for (bool more = true; more || queue.size() > 0;) {
    if (more && queue.size() + to_client.batch_pieces() <= to_client.most_pieces()) {
      const init::ReadFile request{
          .offset = offset + taken,
          .max_bytes = std::min<std::uint64_t>(max_bytes - taken, to_client.batch_pieces() * kPieceBytes)};
      const std::size_t first = queue.size();
      done = co_await read_batch(job, target, request, queue);
      for (std::size_t index = first; index < queue.size(); ++index) taken += queue[index].bytes().size();
      more = !done.eof && !queue[first].bytes().empty() && taken < max_bytes;
      continue;
    }
    co_await queue.await_hashes(1);
    Piece& piece = queue[0];
    piece.details["sha256"] = piece.sha256;
    co_await job.conclude(
        log_, "file.read", [&piece] { return std::move(piece.details); }, ErrorCode::kCommandUnavailable,
        "the file was read", rough_bytes(piece.details));
    job.begin_next_piece();
    co_await to_client.send(piece.bytes());
    queue.pop(1);
    // A client that takes nothing never gets this far, so it holds only one piece.
    if (more) to_client.try_to_widen();
  }
  co_return protocol::FileReadResult{.bytes = taken, .eof = done.eof, .file_bytes = done.file_bytes};
}

loop::Task<protocol::FileWriteResult> Transfers::write_from_stream(Call& call, Job& job, const Target& target,
                                                                   const Write& pattern,
                                                                   std::shared_ptr<Upload> upload,
                                                                   Inspect inspect) {
  const Admission::Decide decide = [&] {
    return admission_.decide_transfer(job, target.sandbox, target.user, true);
  };
  Decision decision = co_await decide();
  // An approver is shown each piece.
  const std::size_t piece_bytes = decision.plan->confirm ? kChunkBytes : kPieceBytes;
  co_await streams_.await_room(job.effort.owner, job.cancel);
  Streams::Open from_client(streams_, call, Streams::Direction::kFromClient, job.cancel);
  const auto own_line = std::make_shared<loop::Turnstile>();
  PieceQueue queue(job.effort.owner);
  BatchFile file;
  std::vector<std::string> notices;
  for (Chunk chunk{.upload = std::move(upload)};; ++chunk.number) {
    co_await receive_pieces(from_client, queue, piece_bytes, inspect);
    std::size_t count = std::min(queue.size(), from_client.batch_pieces());
    co_await queue.await_hashes(count);
    // The policy may have changed. Nothing waits between this decision and that of `write`.
    decision = co_await decide();
    if (decision.plan->confirm) count = 1;
    Write batch = pattern;
    for (std::size_t index = 0; index < count; ++index) batch.pieces.push_back(&queue[index]);
    const bool more = !from_client.ended() || queue.size() > count;
    batch.request.more = more;
    if (batch.request.offset) batch.request.offset = chunk.upload->bytes;
    protocol::FileWriteResult result = co_await write(job, target, std::move(batch), chunk, own_line, file);
    notices.insert(notices.end(), result.notices.begin(), result.notices.end());
    if (!more) co_return protocol::FileWriteResult{result.file_bytes, std::move(notices), result.changes};
    job.begin_next_piece();
    queue.pop(count);
    if (!decision.plan->confirm) from_client.try_to_widen();
  }
}

loop::Task<protocol::FileWriteResult> Transfers::write(Job& job, const Target& target, Write batch,
                                                       Chunk chunk, std::shared_ptr<loop::Turnstile> line,
                                                       BatchFile& file) {
  init::WriteFile& request = batch.request;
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

  std::size_t bytes = 0;
  for (const Piece* piece : batch.pieces) bytes += piece->bytes().size();
  job.effort.bytes = bytes;
  const Piece& first = *batch.pieces.front();
  if (decision.plan->confirm && batch.pieces.size() > 1)
    throw Error(ErrorCode::kInternalError, "an approver can be shown only one piece at a time");
  Json shown;
  const loop::Effort to_describe{job.effort.owner,
                                 first.sha256.empty() || decision.plan->confirm ? bytes : 0};
  co_await loop::offload(to_describe, [&] {
    describe_pieces(batch);
    if (!decision.plan->confirm) return;
    shown = transfer_record(job, decision, target, first.details);
    shown["method"] = method;
    shown["base64"] = base::to_base64(first.bytes());
  });
  co_await admission_.get_approval(job, decision, decide, std::move(shown));
  if (!job.lease) co_await Admission::join(job, decision.handle.sandbox);
  co_await Admission::get_turn(job, *decision.plan->profile);
  job.cancel.throw_if_requested();
  Lease& lease = *job.lease;
  lease.caller = job.caller();
  co_await lease.secure(true);
  job.cancel.throw_if_requested();
  DiskWrite metered(lease);
  co_await metered.begin(job.cancel, target.path, bytes, chunk.upload ? chunk.upload->bytes : 0);
  InitLink* const reaper = co_await lease.open_task(chunk.take_reaper());
  job.cancel.throw_if_requested();

  // The records come first. If the write fails, a refusal with the id of the last follows.
  for (const Piece* piece : batch.pieces) {
    const loop::Effort for_record{job.effort.owner, rough_bytes(piece->details)};
    const std::string id = piece == batch.pieces.back() ? job.id : random_id();
    co_await log_.require(
        method, id, [&] { return transfer_record(job, decision, target, piece->details); }, for_record);
  }
  // The reaper can already see this file if it is reused, so it is filled only now.
  base::Fd content;
  co_await loop::offload(job.effort, [&] { content = file.fill(batch.pieces); });
  request.location = location_of(*decision.plan);
  request.path = target.path;
  request.file_bytes = decision.plan->limits.file_bytes;
  reaper->send(request, {content.get()});
  // Cancelling does not cut this short: the chunk is being written, and the next must not overtake it.
  const bool in_time = co_await loop::until(
      reaper->changed, [reaper] { return reaper->state().settled(); }, loop::after(batch.seconds));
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
    chunk.upload->bytes += bytes;
    ++chunk.upload->chunks_written;
  }
  co_return result;
}

}  // namespace pinfold::supervisor
