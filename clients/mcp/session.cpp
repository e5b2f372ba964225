#include "clients/mcp/session.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "clients/cli/change_text.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::mcp {
namespace {

/// The official Python client gives `server/discover` 10 s.
constexpr std::chrono::seconds kPreviewTimeout{7};
/// The official clients wait 2 s for the server to exit, of which calls that are under way may take one.
constexpr std::chrono::seconds kFarewellTimeout{1};

std::vector<ChangeSetInfo> sets_in(const Json& result) {
  std::vector<ChangeSetInfo> sets;
  for (const Json& set : result.at("sets")) sets.push_back(detail::decode(set, detail::read_change_set));
  return sets;
}

}  // namespace

void Cancellation::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  if (link_) link_->cancel(call_);
}

bool Cancellation::cancelled() {
  const std::scoped_lock lock(mutex_);
  return cancelled_;
}

void Cancellation::throw_if_cancelled() {
  if (cancelled()) throw Error(ErrorCode::kCommandCancelled, "the call was cancelled");
}

void Cancellation::watch(const std::shared_ptr<detail::Link>& link, std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  link_ = link;
  call_ = call;
  if (cancelled_) link_->cancel(call_);
}

Json Cancellation::call(const std::shared_ptr<detail::Link>& link, const char* method, Json params,
                        ExecCallbacks callbacks) {
  throw_if_cancelled();
  const auto started = link->start(method, std::move(params), std::move(callbacks));
  watch(link, started->id);
  return link->wait(*started);
}

Session::Session(ClientOptions where, SandboxRequest request, bool approve_all)
    : where_(std::move(where)), request_(std::move(request)) {
  request_.close_on_disconnect = true;
  // A model works on the project, wherever the image's WORKDIR is.
  if (request_.image && request_.workspace && !request_.cwd) request_.cwd = "/workspace";
  callbacks_.on_approval = [approve_all](const ApprovalRequest&) {
    if (!approve_all)
      cli::say("the policy asks for confirmation; pass --yes if your MCP host asks you about each call");
    return approve_all;
  };
  callbacks_.on_approval_pending = cli::approval_callbacks(approve_all).on_approval_pending;
}

std::optional<SandboxInfo> Session::sandbox() {
  const std::scoped_lock lock(mutex_);
  return sandbox_;
}

/// A host starts its servers long before a model uses them, if it ever does. So this sandbox has none of the
/// host's folders, keeps no approver waiting, and is closed at once, with its connection.
SandboxInfo Session::preview() {
  const std::unique_lock opening(opening_, kPreviewTimeout);
  previewed_ = true;
  if (auto made = sandbox()) return std::move(*made);
  if (!opening) throw Error(ErrorCode::kBusy, "the sandbox is still being made");
  SandboxRequest empty{.backend = request_.backend,
                       .profile = request_.profile,
                       .image = request_.image,
                       .network = request_.network,
                       .allow_hosts = request_.allow_hosts,
                       .limits = request_.limits,
                       .labels = request_.labels,
                       .close_on_disconnect = true,
                       .workspace_mode = request_.workspace_mode};
  empty.labels["purpose"] = "instructions";
  ExecCallbacks callbacks = callbacks_;
  callbacks.on_approval_pending = [](const ApprovalRequest&) {
    throw Error(ErrorCode::kUserRejected, "the sandbox needs approval");
  };
  detail::Link link(detail::dial(where_));
  const auto create = link.start("sandbox.create", detail::request_json(empty), std::move(callbacks));
  if (!link.wait_for(*create, kPreviewTimeout)) throw Error(ErrorCode::kBusy, "the sandbox is slow to start");
  SandboxInfo info = detail::decode(link.wait(*create), detail::read_sandbox);
  // Until it is closed, it counts among the sandboxes that the profile allows.
  link.wait_for(*link.start("sandbox.close", {{"sandbox", info.id}}), std::chrono::seconds(1));
  const std::scoped_lock lock(mutex_);
  mode_ = mode_of(info);
  return info;
}

WorkspaceMode Session::mode_of(const SandboxInfo& info) const {
  const bool shares = request_.workspace || !request_.writable_paths.empty() || !info.writable_paths.empty();
  return shares ? std::max(info.workspace_mode, request_.workspace_mode.value_or(WorkspaceMode::kDirect))
                : WorkspaceMode::kDirect;
}

std::optional<WorkspaceMode> Session::workspace_mode() {
  try {
    if (!previewed_ && !request_.workspace_mode) preview();
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::scoped_lock lock(mutex_);
  return mode_ ? mode_ : request_.workspace_mode;
}

std::pair<std::shared_ptr<detail::Link>, std::string> Session::open() {
  const std::scoped_lock opening(opening_);
  if (const std::scoped_lock lock(mutex_); sandbox_) return {link_, sandbox_->id};
  const auto link = std::make_shared<detail::Link>(detail::dial(where_));
  const SandboxInfo made = detail::decode(
      link->call("sandbox.create", detail::request_json(request_), callbacks_), detail::read_sandbox);
  for (const std::string& warning : made.warnings) cli::say("warning: " + warning);
  // This is said now, because a server that is killed can say nothing as it goes.
  if (mode_of(made) == WorkspaceMode::kStaged) {
    cli::say(fmt::format("changes are staged, and outlive this server. To review them, run `{}` in {}",
                         cli::changes_command("diff", where_),
                         made.workspace.value_or("the writable folder")));
  }
  const std::scoped_lock lock(mutex_);
  link_ = link;
  sandbox_ = made;
  made_.insert(made_.begin(), made.id);
  mode_ = mode_of(made);
  return {link, made.id};
}

bool Session::has_gone(detail::Link& link, const std::string& sandbox) try {
  const Json listed = link.call("sandbox.list", Json::object()).at("sandboxes");
  return std::none_of(listed.begin(), listed.end(), [&](const Json& info) {
    return info.at("sandbox") == sandbox && info.at("state") != "lost";
  });
} catch (const Error&) {
  return true;
}

Json Session::in_sandbox(Json params, const Action& action) {
  const auto [link, sandbox] = open();
  params["sandbox"] = sandbox;
  try {
    return action(link, std::move(params));
  } catch (const Error& error) {
    if (error.os_error() != 0 || !has_gone(*link, sandbox)) throw;
    const std::scoped_lock lock(mutex_);
    if (sandbox_ && sandbox_->id == sandbox) sandbox_.reset();
    throw Error(error.code(),
                std::string(error.what()) +
                    ". The sandbox has gone: the next call gets a new one, with only the workspace kept");
  }
}

Json Session::call(const char* method, Json params, Cancellation& cancellation) {
  return in_sandbox(std::move(params), [&](const std::shared_ptr<detail::Link>& link, Json all) {
    return cancellation.call(link, method, std::move(all), callbacks_);
  });
}

FilePart Session::read_file(Json file, std::uint64_t offset, std::size_t most, Cancellation& cancellation) {
  file.update({{"offset", offset}, {"max_bytes", most}});
  std::string bytes;
  const Json result =
      in_sandbox(std::move(file), [&](const std::shared_ptr<detail::Link>& link, Json params) {
        detail::Transfer transfer(*link, "file.read", std::move(params));
        cancellation.watch(link, transfer.id());
        return transfer.read([&bytes](std::string_view chunk) { bytes.append(chunk); });
      });
  return {std::move(bytes), result.at("eof"), result.at("file_bytes")};
}

Json Session::write_file(Json file, std::string_view bytes, Cancellation& cancellation) {
  return in_sandbox(std::move(file), [&](const std::shared_ptr<detail::Link>& link, Json params) {
    detail::Transfer transfer(*link, "file.write", std::move(params), callbacks_);
    cancellation.watch(link, transfer.id());
    return transfer.write([&] {
      cancellation.throw_if_cancelled();
      return std::exchange(bytes, {});
    });
  });
}

void Session::remember_command(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  commands_.insert(id);
}

std::shared_ptr<detail::Link> Session::link_to_command(const Json& params) {
  if (const std::scoped_lock lock(mutex_); !commands_.contains(params.at("execution")))
    throw Error(ErrorCode::kNotFound, "no command with that id was started here");
  return open().first;
}

Json Session::on_command(const char* method, Json params, Cancellation& cancellation) {
  const auto link = link_to_command(params);
  return cancellation.call(link, method, std::move(params), {});
}

/// Input cannot be taken back, so the wait has a timeout and is never cancelled.
std::optional<bool> Session::write_to_command(Json params) {
  const auto link = link_to_command(params);
  const auto call = link->start("exec.stdin", std::move(params));
  if (!link->wait_for(*call, std::chrono::seconds(3))) return std::nullopt;
  return link->wait(*call).at("written").get<bool>();
}

void Session::remember(const Json& artifact) {
  const std::scoped_lock lock(mutex_);
  artifacts_[artifact.at("id")] = artifact;
}

std::vector<Json> Session::artifacts() {
  const std::scoped_lock lock(mutex_);
  std::vector<Json> all;
  all.reserve(artifacts_.size());
  for (const auto& [id, artifact] : artifacts_) all.push_back(artifact);
  return all;
}

Json Session::artifact(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!artifacts_.contains(id))
    throw Error(ErrorCode::kNotFound, "no artifact '" + id.substr(0, 64) + "' was made here");
  return artifacts_.at(id);
}

std::string Session::read_artifact(const std::string& id, std::uint64_t offset, std::size_t most) {
  artifact(id);
  const auto link = open().first;
  std::string bytes;
  detail::Transfer(*link, "artifact.read", {{"artifact", id}, {"offset", offset}, {"max_bytes", most}})
      .read([&bytes](std::string_view chunk) { bytes.append(chunk); });
  return bytes;
}

std::vector<ChangeSetInfo> Session::change_sets(Cancellation& cancellation) {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> sandboxes = made_;
  lock.unlock();
  std::vector<ChangeSetInfo> sets;
  for (const std::string& sandbox : sandboxes) {
    const Json listed = cancellation.call(link_for_changes(), "changes.sets", {{"sandbox", sandbox}}, {});
    std::ranges::move(sets_in(listed), std::back_inserter(sets));
  }
  return sets;
}

/// Change sets outlast the sandbox, and the daemon too.
std::shared_ptr<detail::Link> Session::link_for_changes() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<detail::Link> link = link_;
  lock.unlock();
  try {
    link->call("server.info", Json::object());
    return link;
  } catch (const Error&) {
    return std::make_shared<detail::Link>(detail::dial(where_));
  }
}

Json Session::on_changes(const char* method, Json params, Cancellation& cancellation) {
  return cancellation.call(link_for_changes(), method, std::move(params), callbacks_);
}

void Session::tell_if_held(const Json& result) {
  const std::optional<Changes> changes = detail::read_changes_of(result);
  if (changes && changes->state == "staged" && workspace_mode() == WorkspaceMode::kTracked)
    cli::say_changes(changes, WorkspaceMode::kTracked, where_,
                     result.value("notices", std::vector<std::string>()));
}

void Session::tell_what_is_staged() noexcept try {
  std::unique_lock lock(mutex_);
  if (made_.empty() || mode_ == WorkspaceMode::kDirect) return;
  const std::shared_ptr<detail::Link> link = link_;
  const std::optional<WorkspaceMode> mode = mode_;
  const Json params{{"sandbox", made_.front()}};
  lock.unlock();
  const auto call = link->start("changes.sets", params);
  if (!link->wait_for(*call, kFarewellTimeout)) return;
  for (const ChangeSetInfo& set : sets_in(link->wait(*call))) {
    if (set.changes.state != "staged") continue;
    cli::say_changes(set.changes, mode, where_);
    if (mode == WorkspaceMode::kStaged) return;  // It takes in those before it.
  }
} catch (const std::exception&) {
  return;  // The way to review them was said when the sandbox was made, or when each was held.
}

}  // namespace pinfold::mcp
