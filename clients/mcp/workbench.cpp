#include "clients/mcp/workbench.hpp"

#include <algorithm>

#include "clients/cli/terminal.hpp"

namespace pinfold::mcp {

void Cancellation::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  try {
    if (link_) link_->start("cancel", {{"request", call_}});
  } catch (const Error&) {
    return;  // The connection is gone, and the command with it.
  }
}

bool Cancellation::cancelled() {
  const std::scoped_lock lock(mutex_);
  return cancelled_;
}

Json Cancellation::call(const std::shared_ptr<detail::Link>& link, const char* method, Json params,
                        ExecCallbacks callbacks) {
  std::unique_lock lock(mutex_);
  if (cancelled_) throw Error(ErrorCode::kCommandCancelled, "the call was cancelled");
  const auto started = link->start(method, std::move(params), std::move(callbacks));
  link_ = link;
  call_ = started->id;
  lock.unlock();
  return link->wait(*started);
}

Workbench::Workbench(ClientOptions where, SandboxRequest request, bool approve_all)
    : where_(std::move(where)), request_(std::move(request)) {
  request_.close_on_disconnect = true;
  callbacks_.on_approval = [approve_all](const ApprovalRequest&) {
    if (!approve_all)
      cli::say("the policy asks for confirmation; pass --yes if your MCP host asks you about each call");
    return approve_all;
  };
}

std::pair<std::shared_ptr<detail::Link>, std::string> Workbench::open() {
  const std::scoped_lock lock(mutex_);
  if (sandbox_.empty()) {
    link_ = std::make_shared<detail::Link>(detail::dial(where_));
    const Json made =
        link_->wait(*link_->start("sandbox.create", detail::request_json(request_), callbacks_));
    for (const Json& warning : made.at("warnings")) cli::say("warning: " + warning.get<std::string>());
    sandbox_ = made.at("sandbox");
  }
  return {link_, sandbox_};
}

bool Workbench::has_gone(detail::Link& link, const std::string& sandbox) try {
  const Json listed = link.call("sandbox.list", Json::object()).at("sandboxes");
  return std::none_of(listed.begin(), listed.end(), [&](const Json& info) {
    return info.at("sandbox") == sandbox && info.at("state") != "lost";
  });
} catch (const Error&) {
  return true;
}

Json Workbench::in_sandbox(const char* method, Json params, Cancellation& cancellation) {
  const auto [link, sandbox] = open();
  params["sandbox"] = sandbox;
  try {
    return cancellation.call(link, method, std::move(params), callbacks_);
  } catch (const Error& error) {
    if (error.os_error() != 0 || !has_gone(*link, sandbox)) throw;
    const std::scoped_lock lock(mutex_);
    if (sandbox_ == sandbox) sandbox_.clear();
    throw Error(error.code(),
                std::string(error.what()) +
                    ". The sandbox has gone: the next call gets a new one, with only the workspace kept");
  }
}

void Workbench::abandon_upload(Json upload) {
  const std::scoped_lock lock(mutex_);
  upload["sandbox"] = sandbox_;
  if (link_) link_->abandon_upload(std::move(upload));
}

void Workbench::remember_command(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  commands_.insert(id);
}

std::shared_ptr<detail::Link> Workbench::link_to_command(const Json& params) {
  if (const std::scoped_lock lock(mutex_); !commands_.contains(params.at("execution")))
    throw Error(ErrorCode::kNotFound, "no command with that id was started here");
  return open().first;
}

Json Workbench::on_command(const char* method, Json params, Cancellation& cancellation) {
  const auto link = link_to_command(params);
  return cancellation.call(link, method, std::move(params), {});
}

/// Input cannot be taken back, so this is bounded and not cancelled.
std::optional<bool> Workbench::write_to_command(Json params) {
  const auto link = link_to_command(params);
  const auto call = link->start("exec.stdin", std::move(params));
  if (!link->wait_for(*call, std::chrono::seconds(3))) return std::nullopt;
  return link->wait(*call).at("written").get<bool>();
}

void Workbench::remember(const Json& artifact) {
  const std::scoped_lock lock(mutex_);
  artifacts_[artifact.at("id")] = artifact;
}

std::vector<Json> Workbench::artifacts() {
  const std::scoped_lock lock(mutex_);
  std::vector<Json> all;
  all.reserve(artifacts_.size());
  for (const auto& [id, artifact] : artifacts_) all.push_back(artifact);
  return all;
}

Json Workbench::artifact(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!artifacts_.contains(id))
    throw Error(ErrorCode::kNotFound, "no artifact '" + id.substr(0, 64) + "' was made here");
  return artifacts_.at(id);
}

std::string Workbench::read_artifact(const std::string& id, std::uint64_t offset, std::size_t most) {
  artifact(id);
  const auto link = open().first;
  std::string bytes;
  for (bool eof = false; !eof && bytes.size() < most;) {
    const Json chunk =
        link->call("artifact.read",
                   {{"artifact", id}, {"offset", offset + bytes.size()}, {"max_bytes", most - bytes.size()}});
    bytes += detail::read_bytes(chunk.at("base64"));
    eof = chunk.at("eof");
  }
  return bytes;
}

}  // namespace pinfold::mcp
