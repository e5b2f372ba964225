#include "pinfold/client.hpp"

#include "base/base64.hpp"
#include "client/link.hpp"

namespace pinfold {
namespace {

using detail::Json;

constexpr std::size_t kStdinChunkBytes = 512 << 10;

}  // namespace

Execution::Execution(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call)
    : link_(std::move(link)), call_(std::move(call)) {}

ExecResult Execution::wait() { return detail::read_result(link_->wait(*call_)); }

void Execution::cancel() { link_->start("cancel", {{"request", call_->id}}); }

bool Execution::write_stdin(std::string_view bytes) {
  do {
    const std::string_view chunk = bytes.substr(0, kStdinChunkBytes);
    const Json reply =
        link_->call("exec.stdin", {{"request", call_->id}, {"base64", base::to_base64(chunk)}});
    if (reply.at("written") != true) return false;
    bytes.remove_prefix(chunk.size());
  } while (!bytes.empty());
  return true;
}

void Execution::close_stdin() { link_->start("exec.stdin", {{"request", call_->id}, {"eof", true}}); }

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

Execution Client::start(const ExecRequest& request, ExecCallbacks callbacks) {
  Json params = detail::request_json(request);
  if (callbacks.on_output) params["live_output"] = params["exact_bytes"] = true;
  return {link_, link_->start("exec", std::move(params), std::move(callbacks))};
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
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCommandUnavailable) throw;  // A lost connection is for `wait` to report.
  }
  return execution.wait();
}

std::vector<Artifact> Client::list_artifacts() {
  const Json reply = link_->call("artifact.list", Json::object());
  std::vector<Artifact> artifacts;
  for (const Json& artifact : reply.at("artifacts")) artifacts.push_back(detail::read_artifact(artifact));
  return artifacts;
}

void Client::read_artifact(const std::string& id, const std::function<void(std::string_view)>& on_chunk) {
  for (std::uint64_t offset = 0;;) {
    const Json reply = link_->call("artifact.read", {{"artifact", id}, {"offset", offset}});
    const std::string bytes = detail::read_bytes(reply.at("base64"));
    on_chunk(bytes);
    if (reply.at("eof") == true) return;
    offset += bytes.size();
  }
}

std::string Client::read_artifact(const std::string& id) {
  std::string whole;
  read_artifact(id, [&](std::string_view chunk) { whole.append(chunk); });
  return whole;
}

void Client::delete_artifact(const std::string& id) { link_->call("artifact.delete", {{"artifact", id}}); }

}  // namespace pinfold
