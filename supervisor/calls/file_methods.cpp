#include "supervisor/calls/file_methods.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/sha256.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxNameBytes = 255;
constexpr std::uint64_t kPermissionBits = 0777;

template <class Params>
Target file_target(const Params& params) {
  Target target{params.sandbox, params.path, params.user};
  target.check();
  return target;
}

std::string media_type_of(std::string name) {
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
      {".csv", "text/csv"},
      {".gif", "image/gif"},
      {".gz", "application/gzip"},
      {".html", "text/html"},
      {".jpeg", "image/jpeg"},
      {".jpg", "image/jpeg"},
      {".json", "application/json"},
      {".log", "text/plain"},
      {".md", "text/markdown"},
      {".pdf", "application/pdf"},
      {".png", "image/png"},
      {".svg", "image/svg+xml"},
      {".tar", "application/x-tar"},
      {".txt", "text/plain"},
      {".xml", "application/xml"},
      {".zip", "application/zip"},
  });
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const auto& [ending, type] : kTypes) {
    if (name.ends_with(ending)) return std::string(type);
  }
  return "application/octet-stream";
}

/// These end up in headers and file names.
std::string checked_label(const std::string& key, std::string text) {
  if (text.empty() || text.size() > kMaxNameBytes ||
      std::ranges::any_of(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; })) {
    invalid(key + " must be 1 to 255 bytes with no control character");
  }
  return text;
}

void check_write(const protocol::FileWriteParams& params) {
  file_target(params);
  if (params.append && params.offset) invalid("give only one of offset and append");
  if (params.mode > kPermissionBits) invalid("mode must be permission bits, from 0 to 511: 0o755 is 493");
  if (params.stream && (params.data || params.offset || params.more || params.upload))
    invalid("stream goes with no text, base64, offset, more or upload");
  if (!params.stream && !params.data)
    invalid("give one of text and base64");  // A slip must not empty the file.
}

}  // namespace

FileWrite FileWrite::read(Json params) {
  const auto given = [&params](const char* key) {
    return params.is_object() ? params.value(key, Json()) : Json();
  };
  const auto name_in = [&given](const char* key) { return base::sha256_of(given(key).dump()); };
  FileWrite write{
      .upload = {name_in("sandbox"), name_in("path"), given("upload").is_null() ? "" : name_in("upload")},
      .more = !given("more").is_null() && given("more") != false,
      .abort = given("abort") == true};
  if (const Json offset = given("offset"); offset.is_number() && offset >= 0 && offset < 0x1p63)
    write.offset = offset.get<std::uint64_t>();
  try {
    write.params = protocol::read_params<protocol::FileWriteParams>(std::move(params));
    check_write(write.params);
  } catch (const Error& error) {
    write.error = error;
  }
  return write;
}

loop::Task<Json> FileMethods::read(Call& call, protocol::FileReadParams params) {
  const Target target = file_target(params);
  Job& job = call.begin(queue_);
  const std::uint64_t offset = params.offset.value_or(0);
  const std::uint64_t most = params.max_bytes.value_or(UINT64_MAX);
  if (params.stream) {
    protocol::FileReadResult result = co_await transfers_.read_to_stream(call, job, target, offset, most);
    co_return protocol::to_json(std::move(result));
  }
  const init::ReadFile request{.offset = offset, .max_bytes = std::min(most, kChunkBytes)};
  Transfers::Read read = co_await transfers_.read(job, target, request);
  co_await transfers_.record_read(job, read, "file.read", target, [&] {
    return Json{{"offset", offset}, {"bytes", read.bytes.size()}, {"sha256", base::sha256_of(read.bytes)}};
  });
  const loop::Effort effort{job.effort.owner, read.bytes.size()};
  co_await job.await_client(effort.bytes);
  protocol::FileReadResult result{
      .data = std::move(read.bytes), .eof = read.done.eof, .file_bytes = read.done.file_bytes};
  co_return co_await result_json(effort, std::move(result));
}

loop::Task<Json> FileMethods::write(Call& call, FileWrite write) {
  Uploads& uploads = call.client.uploads;
  if (write.abort) {
    uploads.abandon(write.upload);
    co_return protocol::to_json(protocol::FileWriteResult{});
  }
  protocol::FileWriteParams& params = write.params;
  const Chunk chunk = params.stream ? Chunk{} : uploads.admit(write.upload, write.offset, write.more);
  if (write.error) throw Error(*write.error);
  if (call.id().is_null()) co_return Json();
  const Target target = file_target(params);
  init::WriteFile request{.offset = params.offset, .more = params.more};
  if (!params.append && chunk.number == 0) request.offset = params.offset.value_or(0);
  if (params.mode) request.mode = static_cast<std::uint32_t>(*params.mode);
  Job& job = call.begin(queue_);
  Transfers::Write batch{.request = request};
  protocol::FileWriteResult result;
  if (params.stream) {
    const auto upload = std::make_shared<Upload>();
    result = co_await transfers_.write_from_stream(call, job, target, batch, upload);
  } else {
    Piece piece(std::move(*params.data));
    batch.pieces.push_back(&piece);
    BatchFile file;
    result = co_await transfers_.write(job, target, std::move(batch), chunk, uploads.line_for(params.sandbox),
                                       file);
  }
  co_return protocol::to_json(std::move(result));
}

loop::Task<Json> FileMethods::publish(Call& call, protocol::ArtifactPublishParams params) {
  const Target target = file_target(params);
  const std::string name =
      checked_label("name", params.name.value_or(params.path.substr(params.path.rfind('/') + 1)));
  const std::string media_type = checked_label("media_type", params.media_type.value_or(media_type_of(name)));
  Job& job = call.begin(queue_);
  const loop::Effort on_disk = loop::Effort::blocking(job.effort.owner);
  std::unique_ptr<ArtifactStore::Writer> writer;
  const Transfers::Sink append = [&](const std::string& bytes) {
    return loop::offload(on_disk, [&] {
      if (!writer)
        writer = std::make_unique<ArtifactStore::Writer>(artifacts_, on_disk.owner, name, media_type);
      writer->append(bytes);
    });
  };
  const init::ReadFile request{.max_bytes = UINT64_MAX, .workspace_only = true};
  Transfers::Read read;
  Json artifact;
  std::exception_ptr failure;
  try {
    read = co_await transfers_.read(job, target, request, append);
    co_await append(read.bytes);
    co_await loop::offload(on_disk, [&] { artifact = protocol::to_json(writer->commit()); });
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (failure) {
    co_await loop::offload(on_disk, [&writer] { writer.reset(); });
    std::rethrow_exception(failure);
  }
  co_await transfers_.record_read(job, read, "artifact.publish", target,
                                  [&artifact] { return Json{{"artifact", artifact}}; });
  co_return artifact;
}

loop::Task<FileMethods::ArtifactPiece> FileMethods::read_artifact_piece(Job& job, const std::string& id,
                                                                        std::uint64_t offset,
                                                                        std::uint64_t size) {
  co_await job.await_client(size);
  job.cancel.throw_if_requested();
  ArtifactStore::Chunk chunk;
  co_await loop::offload(loop::Effort::blocking(job.effort.owner),
                         [&] { chunk = artifacts_.read(job.effort.owner, id, offset, size); });
  job.reply_room.reset();
  co_await log_.require("artifact.read", job.id, [&] {
    return call_record(job.caller(), *policy_,
                       {{"artifact", {{"id", id}}}, {"offset", offset}, {"bytes", chunk.bytes.size()}});
  });
  co_return ArtifactPiece{std::move(chunk.bytes), chunk.eof};
}

loop::Task<Json> FileMethods::stream_artifact(Call& call, Job& job,
                                              const protocol::ArtifactReadParams& params) {
  const std::uint64_t offset = params.offset.value_or(0);
  const std::uint64_t most = params.max_bytes.value_or(UINT64_MAX);
  co_await streams_.await_room(job.effort.owner, job.cancel);
  Streams::Open to_client(streams_, call, Streams::Direction::kToClient, job.cancel);
  for (std::uint64_t sent = 0;;) {
    const ArtifactPiece piece = co_await read_artifact_piece(
        job, params.artifact, offset + sent, std::min<std::uint64_t>(most - sent, kPieceBytes));
    job.begin_next_piece();
    co_await to_client.send(piece.bytes);
    sent += piece.bytes.size();
    if (piece.eof || piece.bytes.empty() || sent == most)
      co_return protocol::to_json(protocol::ArtifactReadResult{.bytes = sent, .eof = piece.eof});
  }
}

loop::Task<Json> FileMethods::read_artifact(Call& call, protocol::ArtifactReadParams params) {
  Job& job = call.begin(queue_);
  if (params.stream) co_return co_await stream_artifact(call, job, params);
  loop::Turnstile::Place place(call.client.artifact_calls);
  co_await place.reach_front(job.cancel);
  ArtifactPiece piece =
      co_await read_artifact_piece(job, params.artifact, params.offset.value_or(0),
                                   std::min(params.max_bytes.value_or(kChunkBytes), kChunkBytes));
  const loop::Effort effort{job.effort.owner, piece.bytes.size()};
  co_await job.await_client(effort.bytes);
  protocol::ArtifactReadResult result{.data = std::move(piece.bytes), .eof = piece.eof};
  co_return co_await result_json(effort, std::move(result));
}

loop::Task<Json> FileMethods::list_artifacts(Call& call, protocol::Empty /*params*/) {
  // The length of the list is not known until it is made.
  constexpr std::size_t kLongestList = 8 << 20;
  Job& job = call.begin(queue_);
  loop::Turnstile::Place place(call.client.artifact_calls);
  co_await place.reach_front(job.cancel);
  co_await job.await_client(kLongestList);
  job.cancel.throw_if_requested();
  Json json;
  co_await loop::offload(loop::Effort::blocking(job.effort.owner), [&] {
    json = protocol::to_json(protocol::ArtifactListResult{artifacts_.list(job.effort.owner)});
  });
  co_return json;
}

/// It goes ahead even if the log is full, as it may make room.
loop::Task<Json> FileMethods::delete_artifact(Call& call, protocol::ArtifactDeleteParams params) {
  const policy::Caller& caller = call.caller();
  loop::Turnstile::Place place(call.client.artifact_calls);
  co_await place.reach_front(call.client.gone);
  co_await loop::offload(loop::Effort::blocking(caller.uid),
                         [&] { artifacts_.remove(caller.uid, params.artifact); });
  co_await log_.record("artifact.delete", random_id(), [&] {
    return call_record(caller, *policy_, {{"artifact", {{"id", params.artifact}}}});
  });
  co_return Json::object();
}

}  // namespace pinfold::supervisor
