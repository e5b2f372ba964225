#include "supervisor/rpc/file_methods.hpp"

#include <algorithm>
#include <array>

#include "base/base64.hpp"
#include "base/sha256.hpp"
#include "policy/validate.hpp"
#include "supervisor/calls/transfer.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/rpc/params.hpp"
#include "supervisor/rpc/pending.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxNameBytes = 255;

std::string path_in(Params& params) {
  std::string path = params.required_text("path");
  policy::validate_path("path", path);
  if (path.empty()) invalid("path is empty");
  return path;
}

std::string media_type_of(std::string name) {
  constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, std::string_view>>({{".csv", "text/csv"},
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
                                                                    {".zip", "application/zip"}});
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

loop::Task<Json> read_chunk(Transfer& transfer, init::ReadFile request) {
  std::string bytes;
  const init::Transferred done =
      co_await transfer.read(request, [&bytes](std::string_view more) { bytes.append(more); });
  Json record;
  record["offset"] = request.offset;
  record["bytes"] = bytes.size();
  record["sha256"] = base::sha256_of(bytes);
  transfer.conclude_reading("file.read", request.path, std::move(record));
  Json result;
  result["base64"] = base::to_base64(bytes);
  result["eof"] = done.eof;
  result["file_bytes"] = done.file_bytes;
  co_return result;
}

loop::Task<Json> write_chunk(Transfer& transfer, init::WriteFile request, std::string bytes, Chunk chunk) {
  const init::Transferred done =
      co_await transfer.write(std::move(request), std::move(bytes), std::move(chunk));
  Json result;
  if (!transfer.notices().empty()) result["notices"] = transfer.notices();
  result["file_bytes"] = done.file_bytes;
  co_return result;
}

loop::Task<Json> publish(Transfer& transfer, init::ReadFile request,
                         std::unique_ptr<ArtifactStore::Writer> writer) {
  co_await transfer.read(request, [&writer](std::string_view more) { writer->append(more); });
  Json record;
  record["artifact"] = artifact_json(writer->commit());
  transfer.conclude_reading("artifact.publish", request.path, record);
  co_return record["artifact"];
}

}  // namespace

void file_read(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox path offset max_bytes");
  const std::string sandbox = params.required_text("sandbox");
  const init::ReadFile request{
      .path = path_in(params),
      .offset = params.count("offset").value_or(0),
      .max_bytes = std::min(params.count("max_bytes").value_or(kChunkBytes), kChunkBytes)};
  Pending::start<Transfer>(
      session, call, Live::kNo, [&](Transfer& job) { return read_chunk(job, request); }, sandbox, false);
}

void file_write(Session& session, Call call) {
  // Before anything is checked, so that the chunks after a refused one find it missing.
  const auto given = [&call](const char* key) {
    return call.params.is_object() ? call.params.value(key, Json()) : Json();
  };
  const auto name_in = [&given](const char* key) { return base::sha256_of(given(key).dump()); };
  const bool named = !given("upload").is_null();
  const Uploads::Key key{name_in("sandbox"), name_in("path"), named ? name_in("upload") : ""};
  if (given("abort") == true) {
    session.uploads().abandon(key);
    return session.reply(call.id, {{"file_bytes", 0}});
  }
  const Json offset = given("offset");
  const Chunk chunk = session.uploads().admit(key,
                                              offset.is_number() && offset >= 0 && offset < 0x1p63
                                                  ? std::optional(offset.get<std::uint64_t>())
                                                  : std::nullopt,
                                              !given("more").is_null() && given("more") != false);

  Params params(std::move(call.params), "sandbox path base64 text offset append mode more upload abort");
  const std::string sandbox = params.required_text("sandbox");
  init::WriteFile request{
      .path = path_in(params), .offset = params.count("offset"), .more = params.flag("more")};
  // Only their types are left to check.
  (void)params.text("upload");
  (void)params.flag("abort");
  const bool append = params.flag("append");
  if (append && request.offset) invalid("give only one of offset and append");
  if (!append && chunk.number == 0) request.offset = request.offset.value_or(0);
  if (const auto mode = params.count("mode")) {
    if (*mode > 0777) invalid("mode must be permission bits, from 0 to 511: 0o755 is 493");
    request.mode = static_cast<std::uint32_t>(*mode);
  }
  auto bytes = params.bytes("text", "base64");
  if (!bytes) invalid("give one of text and base64");  // A slip must not empty the file.
  Pending::start<Transfer>(
      session, call, Live::kNo,
      [&](Transfer& job) { return write_chunk(job, request, std::move(*bytes), chunk); }, sandbox, true);
}

void artifact_publish(Session& session, Call call) {
  Params params(std::move(call.params), "sandbox path name media_type");
  const std::string sandbox = params.required_text("sandbox");
  const init::ReadFile request{.path = path_in(params), .max_bytes = UINT64_MAX, .workspace_only = true};
  const std::string name =
      checked_label("name", params.text("name").value_or(request.path.substr(request.path.rfind('/') + 1)));
  auto writer = std::make_unique<ArtifactStore::Writer>(
      session.services().artifacts, session.caller().uid, name,
      checked_label("media_type", params.text("media_type").value_or(media_type_of(name))));
  Pending::start<Transfer>(
      session, call, Live::kNo, [&](Transfer& job) { return publish(job, request, std::move(writer)); },
      sandbox, false);
}

}  // namespace pinfold::supervisor
