// The closed table of requests that the launcher and the Docker broker take, and their replies. A reply
// repeats its request's ticket.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/peer.hpp"
#include "base/process.hpp"
#include "base/stored_image.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::launcher {

/// Unset: not limited.
struct Limits {
  std::optional<std::uint64_t> cpu_millis;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> pids;
};

// The monitor sends `Setup` once, then `Grants` at the start and after each reload of the policy.

enum class Kind : std::uint8_t { kNamespace, kNative, kDocker, kLast = kDocker };

/// The safe defaults that are widened; in a grant, those that may be.
struct Permits {
  bool set_id = false;
  bool sockets = false;
  bool credentials = false;
  bool group_files = false;
};

/// The limits that a container may go without, despite their ceilings, if its engine cannot enforce them.
struct Droppable {
  bool cpus = false;
  bool memory = false;
  bool pids = false;
};

/// The most that one profile's callers may have on one back end, and what they get whether they ask or not.
struct Grant {
  std::string profile;
  Kind kind = Kind::kNamespace;
  base::Who callers;
  bool not_root = false;
  bool network = false;
  bool other_users = false;
  Limits ceilings;
  Droppable droppable;
  std::uint64_t scratch_bytes = UINT64_MAX;
  std::vector<std::string> images;
  /// Paths have every link resolved. A relative one starts at the workspace.
  std::vector<std::string> workspaces;
  std::vector<std::string> read_only_paths;
  std::vector<std::string> writable_paths;
  std::vector<std::string> hidden_paths;
  std::vector<std::string> protected_paths;
  /// Those that hold a route's key, or a link on the way to one.
  std::vector<std::string> key_folders;
  bool read_only_workspace = false;
  Permits permits;
  /// These are the homes of the host's accounts.
  std::vector<std::string> homes;
  std::uint64_t disk_bytes = UINT64_MAX;
  /// No sandbox may write straight to the host's folders.
  bool must_stage = false;
  /// With `kNone`, a caller's own images cannot be used either.
  base::AddImages add_images = base::AddImages::kNone;
  /// What matches one of these in a shared folder is hidden too.
  std::vector<std::string> hidden_patterns;
  /// Its sandboxes may be recorded.
  bool record = false;
  /// The most that all sandboxes may use together, and all of one caller's. Every grant has the same.
  Limits host_total;
  Limits caller_total;
};

/// Travels in a memfd, as it may be larger than a packet.
using Grants = std::vector<Grant>;

/// The programs that the launcher starts, in the order of their descriptors.
enum Program : std::uint8_t { kInit, kGuard, kChanges, kLayers, kMeter, kImages, kRecorder };
inline constexpr std::array kProgramNames{"pinfold-init",    "pinfold-guard", "pinfold-changes",
                                          "pinfold-layers",  "pinfold-meter", "pinfold-images",
                                          "pinfold-recorder"};

/// Descriptors: the channel to the supervisor, then each `Program`.
struct Setup {
  /// The daemon's socket. Empty for a private daemon, whose one connection has no name.
  std::string socket_path;
  /// What no sandbox may see, wherever it lies. Sorted, with every link resolved.
  std::vector<std::string> hidden_paths;
  /// The daemon's other processes, which cgroup v2 needs moved out of the way.
  std::vector<std::int32_t> daemon_pids;
  /// Holds a root file system for each image's name.
  std::string image_dir;
  /// This daemon's own, closed to other users: where a container's workspace is attached for the engine to
  /// find.
  std::string run_dir;
  std::uint32_t supervisor_uid = 0;
  /// This daemon's own folder of layers. Only its user can enter it.
  std::string layers_dir;
  /// It has a folder of change sets for each uid, which every daemon of this state folder shares.
  std::string changes_dir;
  /// The layers are a private daemon's, and go when it ends.
  bool temporary_layers = false;
  /// How much a caller's change sets may hold.
  std::uint64_t changes_quota_bytes = 0;
  /// A command that writes is ended when a disk has less room than this. Unset: it goes by the disk's size.
  std::optional<std::uint64_t> min_free_bytes;
  /// It has the stores of images, which every daemon of this state folder shares.
  std::string stores_dir;
  std::uint64_t image_quota_bytes = 0;
};

/// Seccomp allow-lists. What is not named gets ENOSYS, which programs take as an older kernel.
struct Filters {
  base::Filter usual;
  /// This one also refuses the changes to files that Landlock lets through.
  base::Filter without_writes;
  /// Allows only the few calls that a guard makes.
  base::Filter guard;
};

/// The answer to `Setup`. A gap says why that limit cannot be enforced here, and is empty if it can.
struct HostReport {
  std::string cgroup;
  std::string cpus_unavailable;
  std::string memory_unavailable;
  std::string pids_unavailable;
  /// The supervisor passes `without_writes` on to an init that must load it for a command.
  Filters filters;
  /// Why the state folder cannot hold layers.
  std::string disk_unavailable;
};

// The supervisor sends these.

/// Descriptor: a client's connection.
struct Identify {};

/// The uid and gid that commands have, counted from the start of their block.
inline constexpr std::uint32_t kSandboxId = 1000;

struct Ids {
  std::uint32_t uid = kSandboxId;
  std::uint32_t gid = kSandboxId;

  bool operator==(const Ids&) const = default;
};

/// An image in the caller's own store, or in the shared one.
struct InStore {
  std::string digest;
  bool shared = false;
};

/// Descriptor: the client's connection. The ticket names the sandbox from then on.
/// For `kDocker` the broker makes the sandbox, and the launcher only attaches its workspace.
struct Create {
  Kind kind = Kind::kNamespace;
  std::optional<std::string> workspace;
  std::vector<std::string> read_only_paths;
  /// The host's; for Docker, the bridge.
  bool network = false;
  Limits limits;
  std::uint64_t scratch_bytes = 0;
  std::optional<std::string> image;
  /// Init is the sandbox's root, and can run a command as any of its users.
  bool other_users = false;
  std::string profile;
  /// It is a spare, which gets the rest of its folders and its limits by a `Claim`.
  bool ahead = false;
  bool lasting = false;
  Permits permits;
  /// One more home. It can only add to what is hidden.
  std::optional<std::string> home;
  /// Start no sandbox, but the guard of this one's workspace. That ends with its channel, and needs no
  /// `Release`.
  bool guard = false;
  /// More folders that commands may change, each at its host path.
  std::vector<std::string> writable_paths;
  /// Like `home`, these can only add to what is hidden.
  std::vector<std::string> credential_files;
  /// The path by which the caller's shell knows the workspace. In the sandbox it is a link, and it is never
  /// opened.
  std::optional<std::string> workspace_alias;
  /// With `other_users`: which of them stands for the caller in the host's folders.
  Ids callers_ids{};
  // A stack of layers has the oldest first. The last is the writable one, and is made if it is new.
  /// For its scratch folders and its image's changes. Empty: those are in memory, under `scratch_bytes`.
  std::vector<std::string> own_layers;
  /// For its changes to the host's folders. Empty: it writes straight to them.
  std::vector<std::string> staged_layers;
  std::uint64_t disk_bytes = 0;
  /// It is only for copying files out of `own_layers`, so it needs no grant, and gets nothing of the host's.
  bool rescue = false;
  /// For a rescue: the layers that were staged over `workspace_alias`. It sees them with nothing below.
  std::vector<std::string> rescued_layers;
  /// For a spare: its claim will bring a workspace.
  bool awaits_workspace = false;
  /// For a spare: its claim will bring `staged_layers`.
  bool awaits_staging = false;
  /// What `image` stands for. Unset: a folder of the operator's, or an engine's image.
  std::optional<InStore> stored_image;
  /// For a container of a user's daemon, whose launcher cannot do a `Redirect`: its init does that as it
  /// starts.
  bool redirects = false;
  /// One more folder in /home that its user can write, unless something is there.
  std::optional<std::string> second_home;

  [[nodiscard]] bool staged() const { return !staged_layers.empty(); }
  /// Whether it is made with a pinfold-changes.
  [[nodiscard]] bool has_views() const { return staged() || awaits_staging; }
  [[nodiscard]] bool shares_folders() const { return workspace || !writable_paths.empty(); }
  /// Whether the caller's folders can be at their host paths, as the rest of the host's files are.
  [[nodiscard]] bool shows_host_paths() const { return kind == Kind::kNamespace && !image; }
  /// Init then has a second thread, which like the first does not count against the limit on pids.
  [[nodiscard]] bool guards_set_id() const {
    return kind != Kind::kNative && (shares_folders() || awaits_workspace) && !permits.set_id;
  }
  [[nodiscard]] std::uint64_t init_threads() const { return guards_set_id() ? 2 : 1; }
  /// How many pids beyond the limit init holds back, so that a command can start in a sandbox that is full.
  /// That is enough for a reaper, a shell and a pipeline of two programs.
  [[nodiscard]] std::uint64_t pid_reserve() const {
    return lasting && limits.pids ? std::min<std::uint64_t>(*limits.pids, 4) : 0;
  }
  /// The limit that the kernel is given for the whole cgroup.
  [[nodiscard]] std::optional<std::uint64_t> cgroup_pids() const {
    return limits.pids ? std::optional(*limits.pids + init_threads() + pid_reserve()) : std::nullopt;
  }
  /// Whether init holds each fallocate to `disk_bytes`.
  [[nodiscard]] bool has_layers() const { return !own_layers.empty() || has_views(); }

  /// What a claim cannot change. Which limits are set is part of that, and their values are not.
  [[nodiscard]] Create fixed_part() const {
    const auto if_set = [](const auto& limit) {
      return limit ? std::optional<std::uint64_t>(0) : std::nullopt;
    };
    return {.kind = kind,
            .network = network,
            .limits = {if_set(limits.cpu_millis), if_set(limits.memory_bytes), if_set(limits.pids)},
            .scratch_bytes = scratch_bytes,
            .image = image,
            .other_users = other_users,
            .profile = profile,
            .lasting = lasting,
            .permits = permits,
            .guard = guard,
            .callers_ids = callers_ids,
            .own_layers = own_layers,
            .rescue = rescue,
            .awaits_workspace = awaits_workspace || shares_folders(),
            .awaits_staging = has_views(),
            .stored_image = stored_image,
            .redirects = redirects};
  }
};

/// Kills what is left of the sandbox with this ticket. Answered when nothing is.
struct Release {
  /// Its init has hung up, and the answer should say how that ended.
  bool init_died = false;
};

/// Makes the spare with this ticket what `request` would have built. Asked once, and refused if the spare is
/// out of date. Answered by `Created`, on whose channel comes `Ready` or `Fault`.
struct Claim {
  Create request;
};

/// Starts the guard for the spare with this ticket. It gets its folders at the claim. Answered by `Created`.
struct OpenGuard {};

/// Brings a staged sandbox's view of the host's files up to date.
/// Puts back each mask of a running sandbox that the host has taken off by replacing its file, and makes
/// `paths` read-only there. Answered by `UpToDate` if there is nothing to do. Else by `Created`, on whose
/// channel comes `Ready` or `Fault`. Descriptor, the first time for a container: its mount namespace. Its
/// workspace is then detached on the host.
struct Cover {
  /// Relative to the workspace, or absolute in another writable folder.
  std::vector<std::string> paths;
  /// As init named it. A command may have broken the links by which it was found.
  std::string git_folder;
};

/// Starts pinfold-changes for the caller's change sets. Descriptor: the client's connection. Answered by
/// `Created`, with a channel that speaks changes_messages.hpp. It ends with that, and needs no `Release`.
struct OpenChanges {
  /// With this it can apply and undo, in the folders that such a sandbox could write.
  std::optional<Create> place;
};

/// Starts pinfold-layers, in the same way, but with no connection.
struct OpenLayers {};

/// Starts pinfold-meter for the running sandbox with this ticket, in the same way.
struct OpenMeter {};

/// Starts pinfold-recorder for it, in the same way.
struct OpenRecorder {};

/// Leads a running sandbox's connections to the proxy, as redirect.hpp says. A container's mount namespace
/// may come along. Answered by `Created`, on whose channel comes `Listening` with the sockets, or a `Fault`.
struct Redirect {};

/// Opens the counters of processor time and memory in use: those of the sandbox with that ticket, of all that
/// one uid has, or of all. Answered by `Created`, with no channel.
struct OpenUsage {
  enum class Of : std::uint8_t { kSandbox, kCaller, kHost, kLast = kHost };

  Of of = Of::kSandbox;
  std::uint32_t uid = 0;
  std::uint64_t sandbox = 0;
};

/// Looks for an image in the stores that the profile may use. Descriptor: the client's connection. Answered
/// by `FoundImage`.
struct FindImage {
  std::string profile;
  std::string name;
};

/// Starts pinfold-images for the caller's store or the shared one, as `OpenChanges` starts its helper. It can
/// add only what the profile allows.
struct OpenImages {
  std::string profile;
  bool shared = false;
  /// With this it sees the files of such a sandbox, whose layers are sealed.
  std::optional<Create> saved;
};

/// Only for the broker. Answered by `EngineReport`.
struct DescribeEngine {};

struct Request {
  std::uint64_t ticket = 0;
  std::variant<Identify, Create, Release, Claim, Cover, DescribeEngine, OpenChanges, OpenLayers, OpenMeter,
               OpenGuard, FindImage, OpenImages, OpenRecorder, Redirect, OpenUsage>
      body;
};

// The supervisor gets these.

using Identity = base::Caller;

/// Descriptors: the channel to init, then one for each counter. If the launcher stages the sandbox's
/// folders, now or at a claim, the last is a channel to a pinfold-changes that sees them.
struct Created {
  std::vector<init::Counter> counters;
};

struct Released {
  /// How its init ended, as `waitpid` says it, if that is known.
  std::optional<std::int32_t> wait_status;
  /// It was a fresh one that wrote next to nothing, and the launcher has disposed of its own layer.
  bool layer_removed = false;
};

/// Why the engine cannot enforce each limit. It is empty if the engine can.
struct EngineReport {
  std::string cpus_unavailable;
  std::string memory_unavailable;
  std::string pids_unavailable;
};

struct UpToDate {};

/// Descriptor, if it exists: its record. The image is in use until that is closed.
struct FoundImage {
  bool exists = false;
  bool shared = false;
};

struct Reply {
  std::uint64_t ticket = 0;
  std::variant<Identity, Created, Released, base::Fault, UpToDate, EngineReport, FoundImage> body;
};

/// Of Pinfold's own host ids, the first block is for the supervisor and containers, and each other for one
/// namespace sandbox at a time.
inline constexpr std::uint32_t kIdsPerBlock = 0x1'0000;
inline constexpr std::uint32_t kSandboxBlocks = 2000;

/// Named so that the broker finds it only for the caller and the profile that the launcher attached it for.
inline std::string workspace_mount(const std::string& run_dir, std::uint32_t uid, const Grant& grant,
                                   std::uint64_t ticket) {
  return run_dir + "/workspace-" + std::to_string(uid) + "-" + std::to_string(ticket) + "-" + grant.profile;
}

/// The same for the folder that holds a container's scratch folders, by the names in layer_layout.hpp.
inline std::string scratch_mount(const std::string& run_dir, std::uint32_t uid, const Grant& grant,
                                 std::uint64_t ticket) {
  return run_dir + "/scratch-" + std::to_string(uid) + "-" + std::to_string(ticket) + "-" + grant.profile;
}

}  // namespace pinfold::launcher
