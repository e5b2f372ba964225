#include "supervisor/calls/folder_methods.hpp"

#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "base/folder_packer.hpp"
#include "base/sha256.hpp"
#include "base/tar.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

/// The last piece of a write puts every entry in place, so its time grows with their number.
constexpr double kSecondsForAnEntry = 0.01;

/// Follows an archive, and refuses one that is malformed.
class ArchiveListing {
 public:
  /// Returns the names of the entries that `piece` has, or has a part of.
  Json add(std::string_view piece, bool last) {
    Json names = Json::array();
    reader_.add(
        piece,
        [&](const base::TarEntry& entry) {
          ++result.entries;
          result.file_bytes += entry.size;
          current_ = entry.name.empty() ? "." : base::printable(entry.name);
          names.push_back(current_);
        },
        [&](std::string_view /*content*/) {
          if (names.empty()) names.push_back(current_);
        });
    result.bytes += piece.size();
    if (last) reader_.finish();
    return names;
  }

  FolderResult result;

 private:
  base::TarReader reader_;
  std::string current_;
};

template <class Params>
Target folder_target(Params params) {
  if (!params.stream) invalid("a folder travels only as a stream: set stream to true");
  Target target{std::move(params.sandbox), std::move(params.path), std::move(params.user)};
  target.check();
  return target;
}

/// Has the reaper remove its drafts before the reply, after which the caller may well close the sandbox.
loop::Task<void> give_up_folder(base::Fd channel, double seconds) {
  if (!channel) co_return;
  InitLink reaper(std::move(channel), true);
  if (!reaper.send(init::Stop{})) co_return;
  co_await loop::until(reaper.changed, [&reaper] { return reaper.state().settled(); }, loop::after(seconds));
}

}  // namespace

loop::Task<Json> FolderMethods::read(Call& call, protocol::FolderReadParams params) {
  const Target target = folder_target(std::move(params));
  Job& job = call.begin(queue_);
  co_await streams_.await_room(job.effort.owner, job.cancel);
  Streams::Open to_client(streams_, call, Streams::Direction::kToClient, job.cancel);
  const init::ReadFile request{.max_bytes = kPieceBytes, .folder = true};
  ArchiveListing listing;
  Transfers::Read read;
  while (!read.done.eof) {
    read = co_await transfers_.read(job, target, request, nullptr, std::move(read.reaper));
    if (read.bytes.empty() && !read.done.eof)
      throw Error(ErrorCode::kCommandEnvironmentInterrupted, "the sandbox stopped sending the folder");
    Json details;
    const loop::Effort effort{job.effort.owner, read.bytes.size()};
    co_await loop::offload(effort, [&] {
      details["offset"] = listing.result.bytes;
      details["bytes"] = read.bytes.size();
      details["sha256"] = base::sha256_of(read.bytes);
      details["names"] = listing.add(read.bytes, read.done.eof);
    });
    co_await transfers_.record_read(job, read, "folder.read", target, [&details] { return details; });
    job.begin_next_piece();
    co_await to_client.send(read.bytes);
  }
  if (read.decision.handle.sandbox->disk().damaged())
    listing.result.notices.emplace_back(
        "The sandbox is damaged, so files may be missing, empty or out of date.");
  if (read.done.left_out > 0) listing.result.notices.push_back(base::left_out_notice(read.done.left_out));
  co_return protocol::to_json(std::move(listing.result));
}

loop::Task<Json> FolderMethods::write(Call& call, protocol::FolderWriteParams params) {
  const Target target = folder_target(std::move(params));
  Job& job = call.begin(queue_);
  const auto upload = std::make_shared<Upload>();
  std::exception_ptr failure;
  try {
    FolderResult result = co_await write_pieces(call, job, target, upload);
    co_return protocol::to_json(std::move(result));
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  job.release();
  co_await give_up_folder(std::move(upload->reaper), kProgressSeconds);
  std::rethrow_exception(failure);
}

loop::Task<FolderResult> FolderMethods::write_pieces(Call& call, Job& job, const Target& target,
                                                     const std::shared_ptr<Upload>& upload) {
  ArchiveListing listing;
  Transfers::Write pattern{.request = {.offset = 0, .folder = true}};
  const auto list = [&](Piece& piece, bool last) -> loop::Task<void> {
    const loop::Effort effort{job.effort.owner, piece.bytes().size()};
    co_await loop::offload(effort, [&] { piece.details["names"] = listing.add(piece.bytes(), last); });
    pattern.seconds = kProgressSeconds + (kSecondsForAnEntry * static_cast<double>(listing.result.entries));
  };
  protocol::FileWriteResult written =
      co_await transfers_.write_from_stream(call, job, target, pattern, upload, list);
  listing.result.notices = std::move(written.notices);
  listing.result.changes = std::move(written.changes);
  co_return std::move(listing.result);
}

}  // namespace pinfold::supervisor
