#include "pinfold/client.hpp"

#include <atomic>

#include "base/base64.hpp"
#include "clients/cpp/link.hpp"

namespace pinfold {
namespace {

using detail::Json;

constexpr std::size_t kChunkBytes = 512 << 10;

Json aimed(std::uint64_t request, const std::string& detached, Json params) {
  detached.empty() ? params["request"] = request : params["execution"] = detached;
  return params;
}

void read_chunks(detail::Link& link, const char* method, Json params,
                 const std::function<void(std::string_view)>& on_chunk) {
  for (std::uint64_t offset = 0;;) {
    params["offset"] = offset;
    const Json reply = link.call(method, params);
    const std::string bytes = detail::read_bytes(reply.at("base64"));
    on_chunk(bytes);
    if (reply.at("eof") == true) return;
    offset += bytes.size();
  }
}

}  // namespace

void Controls::cancel() {
  // A call's own cancel may come from a callback, which cannot wait.
  const auto call = link_->start("cancel", aimed(request_, detached_, Json::object()));
  if (!detached_.empty()) link_->wait(*call);
}

bool Controls::write_stdin(std::string_view bytes) {
  do {
    const std::string_view chunk = bytes.substr(0, kChunkBytes);
    const Json reply =
        link_->call("exec.stdin", aimed(request_, detached_, {{"base64", base::to_base64(chunk)}}));
    if (reply.at("written") != true) return false;
    bytes.remove_prefix(chunk.size());
  } while (!bytes.empty());
  return true;
}

void Controls::close_stdin() {
  const auto call = link_->start("exec.stdin", aimed(request_, detached_, {{"eof", true}}));
  if (!detached_.empty()) link_->wait(*call);
}

bool Controls::signal(int number) {
  return link_->call("exec.signal", aimed(request_, detached_, {{"signal", number}})).at("sent");
}

void Controls::resize(TtySize size) {
  link_->call("exec.resize", aimed(request_, detached_, {{"rows", size.rows}, {"columns", size.columns}}));
}

Execution::Execution(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call)
    : Controls(std::move(link), call->id, ""), call_(std::move(call)) {}

ExecResult Execution::wait() { return detail::read_result(link_->wait(*call_)); }

OutputChunk Detached::read(const ReadOptions& options) {
  const Json reply = link_->call("exec.read", {{"execution", detached_},
                                               {"stream", name_of(options.stream)},
                                               {"offset", options.offset},
                                               {"wait_seconds", options.wait_seconds},
                                               {"exact_bytes", true}});
  return {detail::read_bytes(reply.at("base64")), reply.at("offset"), reply.at("next_offset"),
          reply.at("eof")};
}

std::optional<ExecResult> Detached::wait(std::optional<double> seconds) {
  const Json result =
      link_
          ->call("exec.wait", {{"execution", detached_}, {"wait_seconds", seconds ? Json(*seconds) : Json()}})
          .at("result");
  return result.is_null() ? std::nullopt : std::optional(detail::read_result(result));
}

Detached Client::detach(const ExecRequest& request, ExecCallbacks callbacks) {
  Json params = detail::request_json(request);
  params["detach"] = true;
  return attach(link_->wait(*link_->start("exec", std::move(params), std::move(callbacks))).at("id"));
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
  return detail::read_server_info(link_->call("server.info", Json::object()));
}

ServerStatus Client::status() { return detail::read_status(link_->call("server.status", Json::object())); }

void Client::kill(const std::string& id) { link_->call("server.kill", {{"id", id}}); }

std::string Client::metrics() { return link_->call("server.metrics", Json::object()).at("text"); }

Execution Client::start(const ExecRequest& request, ExecCallbacks callbacks) {
  Json params = detail::request_json(request);
  if (callbacks.on_output) params["live_output"] = params["exact_bytes"] = true;
  return {link_, link_->start("exec", std::move(params), std::move(callbacks), {.tools = request.tools})};
}

CodeAct::CodeAct(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call)
    : link_(std::move(link)), call_(std::move(call)) {}

CodeActResult CodeAct::wait() { return detail::read_codeact_result(link_->wait(*call_)); }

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
  if (!request.stdin_data || request.stdin_data->size() <= kChunkBytes) {
    return start(request, std::move(callbacks)).wait();
  }
  ExecRequest chunked = request;
  chunked.stdin_data.reset();
  chunked.stdin_open = true;
  Execution execution = start(chunked, std::move(callbacks));
  try {
    if (execution.write_stdin(*request.stdin_data)) execution.close_stdin();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCommandUnavailable) throw;  // A lost connection is for `wait` to report.
  }
  return execution.wait();
}

SandboxInfo Client::create_sandbox(const SandboxRequest& request, ExecCallbacks callbacks) {
  return detail::read_sandbox(
      link_->wait(*link_->start("sandbox.create", detail::request_json(request), std::move(callbacks))));
}

std::vector<SandboxInfo> Client::list_sandboxes() {
  const Json reply = link_->call("sandbox.list", Json::object());
  std::vector<SandboxInfo> sandboxes;
  for (const Json& sandbox : reply.at("sandboxes")) sandboxes.push_back(detail::read_sandbox(sandbox));
  return sandboxes;
}

std::string Client::borrow_sandbox(const std::string& sandbox, const BorrowRequest& request) {
  Json params = detail::request_json(request);
  params["sandbox"] = sandbox;
  return link_->call("sandbox.borrow", std::move(params)).at("sandbox");
}

void Client::stop_sandbox(const std::string& sandbox, std::optional<std::uint64_t> generation) {
  link_->call("sandbox.stop",
              {{"sandbox", sandbox}, {"generation", generation ? Json(*generation) : Json()}});
}

void Client::close_sandbox(const std::string& sandbox) {
  link_->call("sandbox.close", {{"sandbox", sandbox}});
}

void Client::read_file(const std::string& sandbox, const std::string& path,
                       const std::function<void(std::string_view)>& on_chunk) {
  read_chunks(*link_, "file.read", {{"sandbox", sandbox}, {"path", path}}, on_chunk);
}

std::string Client::read_file(const std::string& sandbox, const std::string& path) {
  std::string whole;
  read_file(sandbox, path, [&](std::string_view chunk) { whole.append(chunk); });
  return whole;
}

void Client::write_file(const std::string& sandbox, const std::string& path,
                        const std::function<std::string()>& next_chunk, const WriteOptions& options) {
  static std::atomic<std::uint64_t> last_upload = 0;
  const Json upload{{"sandbox", sandbox}, {"path", path}, {"upload", std::to_string(++last_upload)}};
  std::uint64_t offset = 0;
  const auto send = [&](std::string_view chunk, bool more) {
    Json params = upload;
    params.update({{"base64", base::to_base64(chunk)}, {"more", more}});
    params.update(options.append && offset == 0 ? Json{{"append", true}} : Json{{"offset", offset}});
    if (options.mode && !more) params["mode"] = *options.mode;
    link_->wait(*link_->start(
        "file.write", std::move(params),
        {.on_approval = options.on_approval, .on_approval_pending = options.on_approval_pending}));
    offset += chunk.size();
  };
  try {
    std::string piece = next_chunk();
    for (bool last = false; !last;) {
      std::string next = piece.empty() ? "" : next_chunk();
      last = next.empty();
      std::string_view rest = piece;
      for (; rest.size() > kChunkBytes; rest.remove_prefix(kChunkBytes))
        send(rest.substr(0, kChunkBytes), true);
      send(rest, !last);
      piece = std::move(next);
    }
  } catch (...) {
    link_->abandon_upload(upload);
    throw;
  }
}

void Client::write_file(const std::string& sandbox, const std::string& path, std::string_view bytes,
                        const WriteOptions& options) {
  const auto next_chunk = [&bytes] {
    std::string chunk(bytes.substr(0, kChunkBytes));
    bytes.remove_prefix(chunk.size());
    return chunk;
  };
  write_file(sandbox, path, next_chunk, options);
}

Artifact Client::publish_artifact(const std::string& sandbox, const std::string& path,
                                  const PublishOptions& options) {
  Json params{{"sandbox", sandbox}, {"path", path}};
  if (options.name) params["name"] = *options.name;
  if (options.media_type) params["media_type"] = *options.media_type;
  return detail::read_artifact(link_->call("artifact.publish", std::move(params)));
}

std::vector<Artifact> Client::list_artifacts() {
  const Json reply = link_->call("artifact.list", Json::object());
  std::vector<Artifact> artifacts;
  for (const Json& artifact : reply.at("artifacts")) artifacts.push_back(detail::read_artifact(artifact));
  return artifacts;
}

void Client::read_artifact(const std::string& id, const std::function<void(std::string_view)>& on_chunk) {
  read_chunks(*link_, "artifact.read", {{"artifact", id}}, on_chunk);
}

std::string Client::read_artifact(const std::string& id) {
  std::string whole;
  read_artifact(id, [&](std::string_view chunk) { whole.append(chunk); });
  return whole;
}

void Client::delete_artifact(const std::string& id) { link_->call("artifact.delete", {{"artifact", id}}); }

std::vector<ApprovalRequest> Client::list_approvals() {
  const Json reply = link_->call("approval.list", Json::object());
  std::vector<ApprovalRequest> approvals;
  for (const Json& approval : reply.at("approvals")) approvals.push_back(detail::read_approval(approval));
  return approvals;
}

void Client::approve(const std::string& approval) {
  link_->call("approval.answer", {{"approval", approval}, {"decision", "approve"}});
}

void Client::reject(const std::string& approval, const std::string& reason) {
  link_->call(
      "approval.answer",
      {{"approval", approval}, {"decision", "reject"}, {"reason", reason.empty() ? Json() : Json(reason)}});
}

}  // namespace pinfold
