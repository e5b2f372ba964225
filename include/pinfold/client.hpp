// The C++ client. Every member may be called from any thread, and throws `pinfold::Error` when it fails.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pinfold/codeact.hpp"
#include "pinfold/error.hpp"
#include "pinfold/request.hpp"
#include "pinfold/result.hpp"

namespace pinfold {

namespace detail {
class Link;
struct Call;
}  // namespace detail

/// Callbacks run one at a time on the client's own thread, and must not wait on that client.
/// An exception from one cancels the command, and is rethrown by `wait`.
struct ExecCallbacks {
  /// Gets every byte as the command writes it. While it blocks, so does the command.
  std::function<void(Stream, std::string_view)> on_output{};
  /// Returns true to approve. If it is unset, every such question is answered no.
  std::function<bool(const ApprovalRequest&)> on_approval{};
  /// The question has gone to the profile's approvers instead. Only its id, rule and expiry are filled in.
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
};

/// What can be done to a command that may be running. Copies refer to the same command, and dropping them
/// does not cancel it.
class Controls {
 public:
  /// Asks for the command to be ended; `wait` gives the outcome.
  void cancel();
  /// Needs `stdin_open`. Blocks until the command has started and its pipe has taken the bytes.
  /// Returns false once the command has ended or closed its stdin.
  bool write_stdin(std::string_view bytes);
  void close_stdin();
  /// Signals its process group, or its terminal's foreground one. Returns false if it is not running.
  bool signal(int number);
  void resize(TtySize size);

 protected:
  /// The command is the one with the id `detached`, or if that is empty, the one of the call `request`.
  Controls(std::shared_ptr<detail::Link> link, std::uint64_t request, std::string detached)
      : link_(std::move(link)), request_(request), detached_(std::move(detached)) {}

  std::shared_ptr<detail::Link> link_;
  std::uint64_t request_;
  std::string detached_;
};

/// A command in flight on this connection.
class Execution : public Controls {
 public:
  /// Blocks until the command is over.
  ExecResult wait();
  /// As `Client::open_port`, in the sandbox that it runs in.
  [[nodiscard]] int open_port(std::uint16_t port);

 private:
  friend class Client;
  Execution(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call);

  std::shared_ptr<detail::Call> call_;
};

/// A command in a lasting sandbox that outlives the connection.
class Detached : public Controls {
 public:
  [[nodiscard]] const std::string& id() const { return detached_; }
  OutputChunk read(const ReadOptions& options = {});
  /// Returns nothing if it is still running after that long.
  std::optional<ExecResult> wait(std::optional<double> seconds = {});

 private:
  friend class Client;
  Detached(std::shared_ptr<detail::Link> link, std::string id)
      : Controls(std::move(link), 0, std::move(id)) {}
};

/// A CodeAct loop in flight on this connection.
class CodeAct {
 public:
  CodeActResult wait();
  void cancel();

 private:
  friend class Client;
  CodeAct(std::shared_ptr<detail::Link> link, std::shared_ptr<detail::Call> call);

  std::shared_ptr<detail::Link> link_;
  std::shared_ptr<detail::Call> call_;
};

struct ClientOptions {
  /// The daemon's socket. Unset: $PINFOLD_SOCKET, else this user's daemon, else the system's,
  /// else a private daemon that ends with the client.
  std::optional<std::string> socket{};
  /// Where a private daemon keeps its log and artifacts. Unset: the default of `pinfold serve`.
  std::optional<std::string> state_dir{};
  /// The folder that holds Pinfold's programs. Unset: $PINFOLD_PROGRAM_DIR, this program's own folder, or
  /// that of the `pinfold` in $PATH.
  std::optional<std::string> program_dir{};
  /// If this is false, a daemon must be running. That suits a lasting sandbox, which ends with a private one.
  bool private_daemon = true;
};

/// Which of the caller's change sets to list.
struct ChangeSetFilter {
  /// Only those of this folder, which may be relative or a link.
  std::optional<std::string> workspace{};
  /// Only those of this lasting sandbox.
  std::optional<std::string> sandbox{};
  /// Unset: 1,000.
  std::optional<std::uint64_t> max_sets{};
};

/// For applying or undoing a change set.
struct ChangesOptions {
  /// Only these files, and what is in these folders, named as `ChangedFile::path` names them. Unset: all.
  /// An empty list is refused.
  std::optional<std::vector<std::string>> paths{};
  /// As in `ExecCallbacks`.
  std::function<bool(const ApprovalRequest&)> on_approval{};
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
};

/// What a question with the method "changes.apply" or "changes.undo" is about.
struct ChangesToApprove {
  Changes changes{};
  /// The first files, with those that a rule matched before the others.
  std::vector<ChangedFile> files{};
  /// The start of the unified diff.
  std::string diff{};
};

/// Returns nothing for a question about anything else.
std::optional<ChangesToApprove> changes_in(const ApprovalRequest& approval);

/// Which images a call is about.
struct ImageOptions {
  /// Those for every caller, and not the caller's own.
  bool shared = false;
  std::optional<std::string> profile{};
};

struct ImportOptions {
  /// As in `ImageOptions`.
  bool shared = false;
  std::optional<std::string> profile{};
  /// Where the archive came from, for the log.
  std::optional<std::string> source{};
  /// Says how much the daemon has unpacked. It runs as the callbacks in `ExecCallbacks` do.
  std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)> on_progress{};
};

struct PruneOptions {
  /// Also the images that have a name.
  bool all = false;
  /// As in `ImageOptions`.
  bool shared = false;
  std::optional<std::string> profile{};
};

/// One connection. Destroying it cancels its running commands.
class Client {
 public:
  explicit Client(const ClientOptions& options = {});
  Client(Client&&) noexcept = default;
  Client& operator=(Client&& other) noexcept;
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  ServerInfo server_info();
  ServerStatus status();
  /// Cancels a command or closes a sandbox, by its id in `status`.
  void kill(const std::string& id);
  /// Returns the metrics in Prometheus's text format.
  std::string metrics();

  /// Runs a command to its end. `stdin_data` may be of any size.
  ExecResult exec(const ExecRequest& request, ExecCallbacks callbacks = {});
  /// Sends the request and returns at once. The request must fit in one 16 MiB line.
  Execution start(const ExecRequest& request, ExecCallbacks callbacks = {});
  /// Returns once it has started. Only the callbacks for approval are used.
  Detached detach(const ExecRequest& request, ExecCallbacks callbacks = {});
  /// Refers to a detached command that any connection of this user's has started.
  Detached attach(const std::string& id);
  /// `codeact` runs the loop to its end. `start_codeact` starts it, and returns at once.
  CodeActResult codeact(const CodeActRequest& request, Model model, CodeActCallbacks callbacks = {});
  CodeAct start_codeact(const CodeActRequest& request, Model model, CodeActCallbacks callbacks = {});

  /// Only the callbacks for approval are used.
  SandboxInfo create_sandbox(const SandboxRequest& request, ExecCallbacks callbacks = {});
  std::vector<SandboxInfo> list_sandboxes();
  /// Returns a handle to use in place of the sandbox's id.
  std::string borrow_sandbox(const std::string& sandbox, const BorrowRequest& request);
  /// Ends every process and keeps the files. With `generation`, only if the sandbox is still in that life.
  void stop_sandbox(const std::string& sandbox, std::optional<std::uint64_t> generation = {});
  void close_sandbox(const std::string& sandbox);
  /// Gives it that allow-list, or with none no network. Connections that are no longer allowed are closed.
  SandboxInfo set_network(const std::string& sandbox,
                          const std::optional<std::vector<std::string>>& allow_hosts,
                          ExecCallbacks callbacks = {});
  /// Returns a socket that is connected to that port on the sandbox's loopback. The caller closes it.
  [[nodiscard]] int open_port(const std::string& sandbox, std::uint16_t port);

  /// Keeps the sandbox's files as they are now. To fork it, give `create_sandbox` the snapshot's id.
  SnapshotInfo snapshot_sandbox(const std::string& sandbox);
  /// Ends every process, and gives the sandbox the snapshot's files in place of its own.
  SandboxInfo restore_sandbox(const std::string& sandbox, const std::string& snapshot);
  /// The oldest is first.
  std::vector<SnapshotInfo> list_snapshots();
  /// Its forks keep their files.
  void delete_snapshot(const std::string& snapshot);

  /// These add an image from an OCI layout as tar, a `docker save` archive or a root file system's tarball,
  /// compressed or not. `next_chunk` is as for `write_file`, and `file` is this program's.
  ImageInfo import_image(const std::function<std::string()>& next_chunk, const std::string& name,
                         const ImportOptions& options = {});
  ImageInfo import_image(const std::string& file, const std::string& name, const ImportOptions& options = {});
  /// Adds a lasting sandbox's files as a new image.
  ImageInfo save_image(const std::string& sandbox, const std::string& name, bool shared = false);
  /// Gives an image as an archive that `import_image` takes. It is whole only if this returns.
  void export_image(const std::string& name, const std::function<void(std::string_view)>& on_chunk,
                    const ImageOptions& options = {});
  /// Lists the caller's images, and the shared ones that the profile allows, once for each name.
  std::vector<ImageInfo> list_images(const std::optional<std::string>& profile = {});
  /// Removes a name, and with its last name the image. A digest stands for all the image's names.
  RemovedImages remove_image(const std::string& name, const ImageOptions& options = {});
  /// Removes the images that have no name and are not in use.
  RemovedImages prune_images(const PruneOptions& options = {});

  /// The newest is first.
  std::vector<ChangeSetInfo> list_change_sets(const ChangeSetFilter& filter = {});
  /// `changes` is a change set's id, as in `ExecResult::changes`.
  ChangeSetInfo describe_changes(const std::string& changes);
  /// Returns all its files.
  std::vector<ChangedFile> list_changes(const std::string& changes);
  /// Hands a unified diff to `on_chunk` piece by piece, on the calling thread. With no `paths` it has them
  /// all.
  void diff_changes(const std::string& changes, const std::vector<std::string>& paths,
                    const std::function<void(std::string_view)>& on_chunk);
  std::string diff_changes(const std::string& changes, const std::vector<std::string>& paths = {});
  /// These two write all or nothing. If a host file has changed since, the error is `ErrorCode::kConflict`.
  ChangeSetInfo apply_changes(const std::string& changes, const ChangesOptions& options = {});
  ChangeSetInfo undo_changes(const std::string& changes, const ChangesOptions& options = {});
  /// Drops what is still staged of it.
  ChangeSetInfo discard_changes(const std::string& changes);

  /// These move a file of any size in constant memory, and call their function on the calling thread.
  /// `next_chunk` returns an empty string at the end. If it throws, the file stays as it was. What `on_chunk`
  /// got is the whole file only if `read_file` returns. A write to a staged or tracked workspace gives its
  /// change set.
  void read_file(const std::string& sandbox, const std::string& path,
                 const std::function<void(std::string_view)>& on_chunk, const ReadFileOptions& options = {});
  /// `notices` gets what the daemon had to say, such as why a tracked write was held.
  std::optional<Changes> write_file(const std::string& sandbox, const std::string& path,
                                    const std::function<std::string()>& next_chunk,
                                    const WriteOptions& options = {},
                                    std::vector<std::string>* notices = nullptr);
  std::string read_file(const std::string& sandbox, const std::string& path,
                        const ReadFileOptions& options = {});
  std::optional<Changes> write_file(const std::string& sandbox, const std::string& path,
                                    std::string_view bytes, const WriteOptions& options = {},
                                    std::vector<std::string>* notices = nullptr);

  /// These copy what is in one folder into another, which is made if it is missing. `path` is the sandbox's,
  /// and `to` and `from` are this program's. They take constant memory, and if they throw nothing has
  /// changed.
  FolderResult read_folder(const std::string& sandbox, const std::string& path, const std::string& to,
                           const ReadFolderOptions& options = {});
  FolderResult write_folder(const std::string& sandbox, const std::string& path, const std::string& from,
                            const WriteFolderOptions& options = {});

  /// Stores a copy of a workspace file.
  Artifact publish_artifact(const std::string& sandbox, const std::string& path,
                            const PublishOptions& options = {});
  std::vector<Artifact> list_artifacts();
  /// Hands the artifact to `on_chunk` piece by piece, on the calling thread.
  void read_artifact(const std::string& id, const std::function<void(std::string_view)>& on_chunk);
  std::string read_artifact(const std::string& id);
  void delete_artifact(const std::string& id);

  /// Lists other users' calls that wait for this user, as one of a profile's approvers. The oldest is first.
  std::vector<ApprovalRequest> list_approvals();
  /// The log keeps `reason`. A profile can insist on one.
  void approve(const std::string& approval, const std::string& reason = "");
  /// The caller is told `reason`.
  void reject(const std::string& approval, const std::string& reason = "");

 private:
  std::shared_ptr<detail::Link> link_;
};

}  // namespace pinfold
