#include "pinfold/client.hpp"

#include <sys/mman.h>

#include <memory>

#include "base/base64.hpp"
#include "clients/cpp/link.hpp"

namespace pinfold {
namespace {

using detail::decode;
using detail::Json;
using detail::Transfer;

constexpr std::size_t kStdinChunkBytes = 512 << 10;

/// Adds the parameter that names the command.
Json for_command(std::uint64_t request, const std::string& detached, Json params) {
  if (detached.empty()) {
    params["request"] = request;
  } else {
    params["execution"] = detached;
  }
  return params;
}

template <class Value>
Value field_of(const Json& result, const char* key) {
  return decode(result, [key](const Json& json) { return json.at(key).get<Value>(); });
}

template <class Value>
std::vector<Value> list_in(const Json& result, const char* key, Value (*read)(const Json&)) {
  return decode(result, [&](const Json& json) {
    std::vector<Value> values;
    for (const Json& each : json.at(key)) values.push_back(read(each));
    return values;
  });
}

/// Makes a call whose result names something that outlives the connection. A callback's exception cancels the
/// call, but that can come too late. Nobody would then know the id, so `undo` gets the result.
Json create(detail::Link& link, const char* method, Json params, ExecCallbacks callbacks,
            const std::function<void(const Json&)>& undo) {
  const auto call = link.start(method, std::move(params), std::move(callbacks));
  try {
    return link.wait(*call);
  } catch (...) {
    if (call->result.is_object()) undo(call->result);
    throw;
  }
}

std::optional<Changes> write_chunks(detail::Link& link, const std::string& sandbox, const std::string& path,
                                    const WriteOptions& options, std::vector<std::string>* notices,
                                    const std::function<std::string_view()>& next_chunk) {
  Json params = detail::file_params(sandbox, path, options.user);
  params["append"] = options.append;
  if (options.mode) params["mode"] = *options.mode;
  const Json reply =
      Transfer(link, "file.write", std::move(params),
               {.on_approval = options.on_approval, .on_approval_pending = options.on_approval_pending})
          .write(next_chunk);
  if (notices != nullptr && reply.contains("notices"))
    *notices = field_of<std::vector<std::string>>(reply, "notices");
  return decode(reply, detail::read_changes_of);
}

/// Appends to a download. A large one gets huge pages, as faulting in small ones takes longer than the
/// transfer.
void gather(std::string& whole, std::string_view chunk) {
  constexpr std::size_t kHugePageBytes = 2 << 20;
  const std::size_t needed = whole.size() + chunk.size();
  if (needed > whole.capacity() && needed >= kHugePageBytes) {
    std::string larger;
    larger.reserve(2 * needed);
    void* start = larger.data();
    std::size_t room = larger.capacity();
    if (std::align(kHugePageBytes, kHugePageBytes, start, room) != nullptr)
      (void)::madvise(start, room - (room % kHugePageBytes), MADV_HUGEPAGE);
    whole = std::move(larger.append(whole));
  }
  whole.append(chunk);
}

}  // namespace

void Controls::cancel() {
  // A call's own cancel may come from a callback, which cannot wait.
  const auto call = link_->start("cancel", for_command(request_, detached_, Json::object()));
  if (!detached_.empty()) link_->wait(*call);
}

bool Controls::write_stdin(std::string_view bytes) {
  do {
    const std::string_view chunk = bytes.substr(0, kStdinChunkBytes);
    const Json reply =
        link_->call("exec.stdin", for_command(request_, detached_, {{"base64", base::to_base64(chunk)}}));
    if (!field_of<bool>(reply, "written")) return false;
    bytes.remove_prefix(chunk.size());
  } while (!bytes.empty());
  return true;
}

void Controls::close_stdin() {
  const auto call = link_->start("exec.stdin", for_command(request_, detached_, {{"eof", true}}));
  if (!detached_.empty()) link_->wait(*call);
}

bool Controls::signal(int number) {
  return field_of<bool>(link_->call("exec.signal", for_command(request_, detached_, {{"signal", number}})),
                        "sent");
}

void Controls::resize(TtySize size) {
  link_->call("exec.resize",
              for_command(request_, detached_, {{"rows", size.rows}, {"columns", size.columns}}));
}

Execution::Execution(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call)
    : Controls(std::move(link), call->id, ""), call_(std::move(call)) {}

ExecResult Execution::wait() { return decode(link_->wait(*call_), detail::read_result); }

OutputChunk Detached::read(const ReadOptions& options) {
  const Json reply = link_->call("exec.read", {{"execution", detached_},
                                               {"stream", name_of(options.stream)},
                                               {"offset", options.offset},
                                               {"wait_seconds", options.wait_seconds},
                                               {"exact_bytes", true}});
  return decode(reply, [](const Json& json) {
    return OutputChunk{detail::read_bytes(json.at("base64")), json.at("offset"), json.at("next_offset"),
                       json.at("eof")};
  });
}

std::optional<ExecResult> Detached::wait(std::optional<double> seconds) {
  const Json result = field_of<Json>(
      link_->call("exec.wait",
                  {{"execution", detached_}, {"wait_seconds", seconds ? Json(*seconds) : Json()}}),
      "result");
  return result.is_null() ? std::nullopt : std::optional(decode(result, detail::read_result));
}

Detached Client::detach(const ExecRequest& request, ExecCallbacks callbacks) {
  Json params = detail::request_json(request);
  params["detach"] = true;
  const auto of = [this](const Json& result) { return attach(field_of<std::string>(result, "id")); };
  return of(create(*link_, "exec", std::move(params), std::move(callbacks),
                   [&](const Json& made) { of(made).cancel(); }));
}

Detached Client::attach(const std::string& id) {
  if (id.empty()) throw Error(ErrorCode::kInvalidRequest, "the detached command's id is empty");
  return {link_, id};
}

Client::Client(const ClientOptions& options) : link_(std::make_shared<detail::Link>(detail::dial(options))) {}

Client& Client::operator=(Client&& other) noexcept {
  if (link_ && link_ != other.link_) link_->close();
  link_ = std::move(other.link_);
  return *this;
}

Client::~Client() {
  if (link_) link_->close();
}

ServerInfo Client::server_info() {
  return decode(link_->call("server.info", Json::object()), detail::read_server_info);
}

ServerStatus Client::status() {
  return decode(link_->call("server.status", Json::object()), detail::read_status);
}

void Client::kill(const std::string& id) { link_->call("server.kill", {{"id", id}}); }

std::string Client::metrics() {
  return field_of<std::string>(link_->call("server.metrics", Json::object()), "text");
}

Execution Client::start(const ExecRequest& request, ExecCallbacks callbacks) {
  Json params = detail::request_json(request);
  if (callbacks.on_output) params["live_output"] = params["exact_bytes"] = true;
  return {link_, link_->start("exec", std::move(params), std::move(callbacks), {.tools = request.tools})};
}

CodeAct::CodeAct(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call)
    : link_(std::move(link)), call_(std::move(call)) {}

CodeActResult CodeAct::wait() { return decode(link_->wait(*call_), detail::read_codeact_result); }

void CodeAct::cancel() { link_->start("cancel", {{"request", call_->id}}); }

CodeAct Client::start_codeact(const CodeActRequest& request, Model model, CodeActCallbacks callbacks) {
  if (!model) throw Error(ErrorCode::kInvalidRequest, "there is no model");
  return {link_, link_->start("codeact.run", detail::request_json(request),
                              {.on_approval = std::move(callbacks.on_approval),
                               .on_approval_pending = std::move(callbacks.on_approval_pending)},
                              {request.tools, std::move(model), std::move(callbacks.on_event)})};
}

CodeActResult Client::codeact(const CodeActRequest& request, Model model, CodeActCallbacks callbacks) {
  return start_codeact(request, std::move(model), std::move(callbacks)).wait();
}

ExecResult Client::exec(const ExecRequest& request, ExecCallbacks callbacks) {
  // Nobody could write to an open stdin, or close it.
  if (request.stdin_open) throw Error(ErrorCode::kInvalidRequest, "stdin_open needs Client::start, not exec");
  if (!request.stdin_data || request.stdin_data->size() <= kStdinChunkBytes) {
    return start(request, std::move(callbacks)).wait();
  }
  ExecRequest chunked = request;
  chunked.stdin_data.reset();
  chunked.stdin_open = true;
  Execution execution = start(chunked, std::move(callbacks));
  try {
    if (execution.write_stdin(*request.stdin_data)) execution.close_stdin();
  } catch (const Error&) {
    // If the connection is lost, `wait` says what that means for the command. Otherwise the command is still
    // waiting for its stdin, and nobody else could end it.
    if (!link_->wait_for(*execution.call_, {})) {
      link_->cancel(execution.call_->id);
      execution.wait();
      throw;
    }
  }
  return execution.wait();
}

SandboxInfo Client::create_sandbox(const SandboxRequest& request, ExecCallbacks callbacks) {
  const auto undo = [this](const Json& made) { close_sandbox(field_of<std::string>(made, "sandbox")); };
  return decode(create(*link_, "sandbox.create", detail::request_json(request), std::move(callbacks), undo),
                detail::read_sandbox);
}

std::vector<SandboxInfo> Client::list_sandboxes() {
  return list_in(link_->call("sandbox.list", Json::object()), "sandboxes", detail::read_sandbox);
}

std::string Client::borrow_sandbox(const std::string& sandbox, const BorrowRequest& request) {
  Json params = detail::request_json(request);
  params["sandbox"] = sandbox;
  return field_of<std::string>(link_->call("sandbox.borrow", std::move(params)), "sandbox");
}

void Client::stop_sandbox(const std::string& sandbox, std::optional<std::uint64_t> generation) {
  link_->call("sandbox.stop",
              {{"sandbox", sandbox}, {"generation", generation ? Json(*generation) : Json()}});
}

void Client::close_sandbox(const std::string& sandbox) {
  link_->call("sandbox.close", {{"sandbox", sandbox}});
}

SnapshotInfo Client::snapshot_sandbox(const std::string& sandbox) {
  return decode(link_->call("sandbox.snapshot", {{"sandbox", sandbox}}), detail::read_snapshot);
}

SandboxInfo Client::restore_sandbox(const std::string& sandbox, const std::string& snapshot) {
  return decode(link_->call("sandbox.restore", {{"sandbox", sandbox}, {"snapshot", snapshot}}),
                detail::read_sandbox);
}

std::vector<SnapshotInfo> Client::list_snapshots() {
  return list_in(link_->call("snapshot.list", Json::object()), "snapshots", detail::read_snapshot);
}

void Client::delete_snapshot(const std::string& snapshot) {
  link_->call("snapshot.delete", {{"snapshot", snapshot}});
}

void Client::read_file(const std::string& sandbox, const std::string& path,
                       const std::function<void(std::string_view)>& on_chunk,
                       const ReadFileOptions& options) {
  Transfer(*link_, "file.read", detail::file_params(sandbox, path, options.user)).read(on_chunk);
}

std::string Client::read_file(const std::string& sandbox, const std::string& path,
                              const ReadFileOptions& options) {
  std::string whole;
  read_file(sandbox, path, [&](std::string_view chunk) { gather(whole, chunk); }, options);
  return whole;
}

std::optional<Changes> Client::write_file(const std::string& sandbox, const std::string& path,
                                          const std::function<std::string()>& next_chunk,
                                          const WriteOptions& options, std::vector<std::string>* notices) {
  std::string chunk;
  return write_chunks(*link_, sandbox, path, options, notices,
                      [&] { return std::string_view(chunk = next_chunk()); });
}

std::optional<Changes> Client::write_file(const std::string& sandbox, const std::string& path,
                                          std::string_view bytes, const WriteOptions& options,
                                          std::vector<std::string>* notices) {
  return write_chunks(*link_, sandbox, path, options, notices, [&bytes] { return std::exchange(bytes, {}); });
}

Artifact Client::publish_artifact(const std::string& sandbox, const std::string& path,
                                  const PublishOptions& options) {
  Json params = detail::file_params(sandbox, path, options.user);
  if (options.name) params["name"] = *options.name;
  if (options.media_type) params["media_type"] = *options.media_type;
  return decode(link_->call("artifact.publish", std::move(params)), detail::read_artifact);
}

std::vector<Artifact> Client::list_artifacts() {
  return list_in(link_->call("artifact.list", Json::object()), "artifacts", detail::read_artifact);
}

void Client::read_artifact(const std::string& id, const std::function<void(std::string_view)>& on_chunk) {
  Transfer(*link_, "artifact.read", {{"artifact", id}}).read(on_chunk);
}

std::string Client::read_artifact(const std::string& id) {
  std::string whole;
  read_artifact(id, [&](std::string_view chunk) { gather(whole, chunk); });
  return whole;
}

void Client::delete_artifact(const std::string& id) { link_->call("artifact.delete", {{"artifact", id}}); }

std::vector<ApprovalRequest> Client::list_approvals() {
  return list_in(link_->call("approval.list", Json::object()), "approvals", detail::read_approval);
}

void Client::approve(const std::string& approval, const std::string& reason) {
  link_->call(
      "approval.answer",
      {{"approval", approval}, {"decision", "approve"}, {"reason", reason.empty() ? Json() : Json(reason)}});
}

void Client::reject(const std::string& approval, const std::string& reason) {
  link_->call(
      "approval.answer",
      {{"approval", approval}, {"decision", "reject"}, {"reason", reason.empty() ? Json() : Json(reason)}});
}

}  // namespace pinfold
