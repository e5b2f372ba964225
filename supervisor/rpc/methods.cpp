#include "supervisor/rpc/methods.hpp"

#include <string>
#include <string_view>

#include <fmt/format.h>

#include "base/json_text.hpp"
#include "protocol/views.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

loop::Task<Json> ready(Json result) { co_return result; }

/// For a method that may wait.
template <class Family, class Params>
auto bind_to(Family& family, loop::Task<Json> (Family::*method)(Call&, Params),
             Params (*read)(Json) = protocol::read_params<Params>) {
  return [&family, method, read](Json params) -> Invocation {
    return [&family, method, read_params = read(std::move(params))](Call& call) mutable {
      return (family.*method)(call, std::move(read_params));
    };
  };
}

/// For a method that answers at once.
template <class Family, class Params>
auto bind_to(Family& family, Json (Family::*method)(Call&, const Params&)) {
  return [&family, method](Json params) -> Invocation {
    return [&family, method, read_params = protocol::read_params<Params>(std::move(params))](Call& call) {
      return ready((family.*method)(call, read_params));
    };
  };
}

/// What is wrong with a request's envelope, if anything.
std::optional<std::string> envelope_fault(const Json& message, const Json& id) {
  if (message.is_array()) return "batches are not supported: send one message a line";
  if (!message.is_object())
    return fmt::format("a message must be a JSON object, not {}", message.type_name());
  for (const auto& item : message.items()) {
    const std::string& key = item.key();
    if (key != "jsonrpc" && key != "id" && key != "method" && key != "params") {
      return fmt::format("unknown key '{:.100}' in the message; parameters go in params", key);
    }
  }
  if (message.value("jsonrpc", Json()) != "2.0") return R"(jsonrpc must be "2.0")";
  if (message.contains("id") && id.is_null()) return "id must be a number, or a string of up to 256 bytes";
  if (!message.value("method", Json()).is_string()) return "method must be a string";
  return std::nullopt;
}

ParsedLine parse(const loop::Line& line) {
  if (line.kind == loop::Line::Kind::kWhole) return parse_line(line.text);
  // Its last digits are left out, in case the cut fell inside the id.
  ParsedLine parsed =
      parse_line(std::string_view(line.text).substr(0, line.text.find_last_not_of("0123456789") + 1));
  parsed.malformed = false;
  parsed.error = line.kind == loop::Line::Kind::kTooLong
                     ? Error(ErrorCode::kTooLarge,
                             "the line is too long: one may hold 16 MiB; send more stdin by exec.stdin")
                     : Error(ErrorCode::kBusy,
                             "the daemon has no room for more long lines that are unfinished: send this one "
                             "again, without a pause");
  return parsed;
}

}  // namespace

Methods::Methods(ServerMethods& server, ExecMethods& exec, Detachments& detached, CodeActMethods& codeact,
                 SandboxMethods& sandboxes, SnapshotMethods& snapshots, FileMethods& files,
                 ChangeMethods& sets, ImageMethods& images, Approvals& approvals, NetworkMethods& network) {
  using enum protocol::Method;
  constexpr bool kNeedsId = true;
  table_ = {
      {kServerInfo, {bind_to(server, &ServerMethods::info)}},
      {kServerStatus, {bind_to(server, &ServerMethods::status)}},
      {kServerKill, {bind_to(server, &ServerMethods::kill)}},
      {kServerMetrics, {bind_to(server, &ServerMethods::metrics)}},
      {kExec, {bind_to(exec, &ExecMethods::exec), kNeedsId}},
      {kExecStdin, {bind_to(exec, &ExecMethods::write_stdin)}},
      {kExecResize, {bind_to(exec, &ExecMethods::resize)}},
      {kExecSignal, {bind_to(exec, &ExecMethods::signal)}},
      {kExecRead, {bind_to(detached, &Detachments::read), kNeedsId}},
      {kExecWait, {bind_to(detached, &Detachments::wait), kNeedsId}},
      {kExecList, {bind_to(detached, &Detachments::list)}},
      {kCancel, {bind_to(exec, &ExecMethods::cancel)}},
      {kCodeactRun, {bind_to(codeact, &CodeActMethods::run), kNeedsId}},
      {kSandboxCreate, {bind_to(sandboxes, &SandboxMethods::create), kNeedsId}},
      {kSandboxList, {bind_to(sandboxes, &SandboxMethods::list)}},
      {kSandboxBorrow, {bind_to(sandboxes, &SandboxMethods::borrow)}},
      {kSandboxTie, {bind_to(sandboxes, &SandboxMethods::tie)}},
      {kSandboxStop, {bind_to(sandboxes, &SandboxMethods::stop), kNeedsId}},
      {kSandboxNetwork, {bind_to(network, &NetworkMethods::change), kNeedsId}},
      {kPortOpen, {bind_to(network, &NetworkMethods::open_port), kNeedsId}},
      {kSandboxClose, {bind_to(sandboxes, &SandboxMethods::close), kNeedsId}},
      {kChangesSets, {bind_to(sets, &ChangeMethods::sets), kNeedsId}},
      {kChangesList, {bind_to(sets, &ChangeMethods::list), kNeedsId}},
      {kChangesDiff, {bind_to(sets, &ChangeMethods::diff), kNeedsId}},
      {kChangesApply, {bind_to(sets, &ChangeMethods::apply), kNeedsId}},
      {kChangesUndo, {bind_to(sets, &ChangeMethods::undo), kNeedsId}},
      {kChangesDiscard, {bind_to(sets, &ChangeMethods::discard), kNeedsId}},
      {kSandboxSnapshot, {bind_to(snapshots, &SnapshotMethods::snapshot), kNeedsId}},
      {kSandboxRestore, {bind_to(snapshots, &SnapshotMethods::restore), kNeedsId}},
      {kSnapshotList, {bind_to(snapshots, &SnapshotMethods::list)}},
      {kSnapshotDelete, {bind_to(snapshots, &SnapshotMethods::erase)}},
      {kImageImport, {bind_to(images, &ImageMethods::import), kNeedsId}},
      {kImageSave, {bind_to(images, &ImageMethods::save), kNeedsId}},
      {kImageExport, {bind_to(images, &ImageMethods::send), kNeedsId}},
      {kImageList, {bind_to(images, &ImageMethods::list), kNeedsId}},
      {kImageRemove, {bind_to(images, &ImageMethods::remove), kNeedsId}},
      {kImagePrune, {bind_to(images, &ImageMethods::prune), kNeedsId}},
      {kFileRead, {bind_to(files, &FileMethods::read), kNeedsId}},
      // Even as a notification it can abort an upload, or leave a gap in one.
      {kFileWrite, {bind_to(files, &FileMethods::write, &FileWrite::read)}},
      {kFolderRead, {bind_to(files.folders(), &FolderMethods::read), kNeedsId}},
      {kFolderWrite, {bind_to(files.folders(), &FolderMethods::write), kNeedsId}},
      {kArtifactPublish, {bind_to(files, &FileMethods::publish), kNeedsId}},
      {kArtifactRead, {bind_to(files, &FileMethods::read_artifact), kNeedsId}},
      {kArtifactList, {bind_to(files, &FileMethods::list_artifacts), kNeedsId}},
      {kArtifactDelete, {bind_to(files, &FileMethods::delete_artifact)}},
      {kApprovalList, {bind_to(approvals, &Approvals::list)}},
      {kApprovalAnswer, {bind_to(approvals, &Approvals::answer)}},
  };
}

Incoming Methods::read(const loop::Line& line) const {
  if (line.kind == loop::Line::Kind::kWhole && line.text.find_first_not_of(" \t\r") == std::string::npos)
    return {};
  ParsedLine parsed = parse(line);
  Json& message = parsed.value;
  Incoming incoming{.id = parsed.id()};
  const bool is_reply = message.is_object() && !message.contains("method") &&
                        (message.contains("result") || message.contains("error"));
  if (parsed.error) {
    if (is_reply)
      incoming.reply = Json{
          {"error", {{"message", fmt::format("the reply could not be read: {}", parsed.error->what())}}}};
    // A reply's id is one of ours, so an error under it would seem to be about one of the client's own calls.
    if (!is_reply || incoming.id.is_null() || parsed.malformed) incoming.error = parsed.error;
    if (parsed.malformed) incoming.error_number = kParseError;
    if (!parsed.malformed) incoming.error_id = incoming.id;
  } else if (is_reply) {
    if (parsed.huge_integer && message.contains("result")) {
      const std::string_view text = base::member_text(line.text, "result");
      message[kExactResult] = Json::binary({text.begin(), text.end()});
    }
    incoming.reply = std::move(message);
  } else {
    read_call(std::move(message), incoming);
  }
  return incoming;
}

void Methods::read_call(Json message, Incoming& incoming) const {
  incoming.error_id = incoming.id;
  if (const auto fault = envelope_fault(message, incoming.id))
    return (void)incoming.error.emplace(ErrorCode::kInvalidRequest, *fault);
  const std::string name = message["method"];
  const auto method = protocol::method_named(name);
  if (!method) {
    incoming.error_number = kNoSuchMethod;
    if (!incoming.id.is_null())
      incoming.error.emplace(ErrorCode::kInvalidRequest, fmt::format("unknown method '{:.100}'", name));
    return;
  }
  incoming.asked = protocol::for_refusal(message["params"]);
  incoming.asked["method"] = name;
  try {
    const Entry& entry = table_.at(*method);
    incoming.invoke = entry.bind(std::move(message["params"]));
    if (entry.needs_id && incoming.id.is_null()) incoming.invoke = nullptr;
  } catch (const std::exception&) {
    incoming.invoke = [error = current_refusal()](Call&) -> loop::Task<Json> { throw error; };
  }
}

}  // namespace pinfold::supervisor
