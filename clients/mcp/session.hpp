// An MCP session: the one sandbox that a host works in, and the commands, artifacts and change sets made
// there. Any thread may use it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "clients/cpp/link.hpp"

namespace pinfold::mcp {

using Json = nlohmann::json;

/// Lets one request's calls to the daemon be cancelled from another thread.
class Cancellation {
 public:
  void cancel();
  [[nodiscard]] bool cancelled();
  void throw_if_cancelled();
  /// Has `cancel` reach this call, even if it has come already.
  void watch(const std::shared_ptr<detail::Link>& link, std::uint64_t call);
  /// Starts a call that `cancel` reaches, and waits for it.
  Json call(const std::shared_ptr<detail::Link>& link, const char* method, Json params,
            ExecCallbacks callbacks);

 private:
  std::mutex mutex_;
  bool cancelled_ = false;
  std::shared_ptr<detail::Link> link_;
  std::uint64_t call_ = 0;
};

struct FilePart {
  std::string bytes;
  bool eof = false;
  std::uint64_t file_bytes = 0;
};

class Session {
 public:
  /// The sandbox is made at the first call, so that a failure reaches the model as that call's error.
  Session(ClientOptions where, SandboxRequest request, bool approve_all);

  [[nodiscard]] const SandboxRequest& request() const { return request_; }
  /// Returns nothing before the first call, and after the sandbox has gone.
  std::optional<SandboxInfo> sandbox();
  /// Describes the sandbox, or before there is one, an empty one with the same policy, network and limits.
  /// Throws if that cannot be had promptly.
  SandboxInfo preview();
  /// Returns how writes reach the host's folders, which the profile may decide. Returns nothing if neither
  /// the options nor a sandbox can tell yet.
  std::optional<WorkspaceMode> workspace_mode();
  /// The mode of a sandbox that `preview` or `sandbox` gave. With no folder of the host's it is direct.
  [[nodiscard]] WorkspaceMode mode_of(const SandboxInfo& info) const;

  /// Calls a method that takes the sandbox as a parameter.
  Json call(const char* method, Json params, Cancellation& cancellation);
  /// `file` has the "path", and may have a "user".
  FilePart read_file(Json file, std::uint64_t offset, std::size_t most, Cancellation& cancellation);
  /// Returns `file.write`'s result.
  Json write_file(Json file, std::string_view bytes, Cancellation& cancellation);

  // The user's other commands, artifacts and change sets are none of this host's business.

  void remember_command(const std::string& id);
  /// `params` names the detached command as its "execution".
  Json on_command(const char* method, Json params, Cancellation& cancellation);
  /// Returns `exec.stdin`'s "written", or nothing if the command has not taken it all within a few seconds.
  std::optional<bool> write_to_command(Json params);
  void remember(const Json& artifact);
  std::vector<Json> artifacts();
  /// Throws NOT_FOUND.
  Json artifact(const std::string& id);
  /// Returns up to `most` bytes from `offset`.
  std::string read_artifact(const std::string& id, std::uint64_t offset, std::size_t most);
  /// Returns the sets of this session's sandboxes, newest first. It makes no sandbox.
  std::vector<ChangeSetInfo> change_sets(Cancellation& cancellation);
  /// The set that `params` names must be one of `change_sets`.
  Json on_changes(const char* method, Json params, Cancellation& cancellation);
  /// Tells the person, on stderr, if the result of a command or a write has a set that was held.
  void tell_if_held(const Json& result);
  /// Tells the person, on stderr, how to review what is still staged. It gives the daemon a moment at most.
  void tell_what_is_staged() noexcept;

 private:
  using Action = std::function<Json(const std::shared_ptr<detail::Link>&, Json params)>;

  std::pair<std::shared_ptr<detail::Link>, std::string> open();
  /// Runs `action` with the sandbox added to `params`. A sandbox that has gone is reported once, and the next
  /// call makes a new one.
  Json in_sandbox(Json params, const Action& action);
  /// Throws NOT_FOUND unless the command that `params` names was started here.
  std::shared_ptr<detail::Link> link_to_command(const Json& params);
  std::shared_ptr<detail::Link> link_for_changes();
  static bool has_gone(detail::Link& link, const std::string& sandbox);

  ClientOptions where_;
  SandboxRequest request_;
  ExecCallbacks callbacks_;
  /// It is held while a sandbox is made, which may wait for an approver. It is taken before `mutex_`.
  std::timed_mutex opening_;
  std::mutex mutex_;
  std::shared_ptr<detail::Link> link_;
  std::optional<SandboxInfo> sandbox_;
  std::map<std::string, Json> artifacts_;
  std::set<std::string> commands_;
  /// The id of each sandbox that was made, the newest first.
  std::vector<std::string> made_;
  std::atomic<bool> previewed_ = false;
  /// That of the latest sandbox or preview.
  std::optional<WorkspaceMode> mode_;
};

}  // namespace pinfold::mcp
