// What the supervisor and a sandbox's init say to each other. The supervisor believes init only about that
// sandbox.
//
// A task is one command or one file transfer. A fresh sandbox runs its one task on its own channel. A lasting
// one gets a new channel for each, and forks a reaper to serve it in the same way.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"

namespace pinfold::init {

/// Between TERM and KILL.
inline constexpr int kGraceMs = 500;
/// How long init waits for killed processes to go.
inline constexpr int kReapMs = 1000;
/// The same in a lasting sandbox, where giving up costs every service, and killed processes need CPU time to
/// go.
inline constexpr int kLastingReapMs = 120'000;

/// A container's init hears this first, from the broker. Any other had its filter from the launcher.
struct Confine {
  base::Filter filter;
};

/// Who does a task, and where.
struct TaskLocation {
  /// A name or uid. Empty: the sandbox's own user.
  std::string user;
  std::string cwd;
  /// The task is on the host's own files, so a `cwd` or path that leads out of the workspace is refused.
  bool native = false;
  /// Make an empty workspace, and remove it at the end.
  bool temporary_workspace = false;
  /// What "~" stands for, if the task's variables set HOME.
  std::optional<std::string> home;
  /// The workspace's path on the host, or empty.
  std::string host_workspace;
  std::uint32_t umask = 022;
};

struct HomeFile {
  std::string path;
  std::string text;
};

/// Travels in a memfd, as it may be larger than a packet.
struct Program {
  std::vector<std::string> argv;
  /// NAME=value; these replace their namesakes in the environment that init was given.
  std::vector<std::string> env;
  /// If not empty, the command may write only to scratch space: Landlock holds it to that, with this filter.
  base::Filter deny_writes;
  std::optional<std::uint64_t> file_bytes;
  /// The first of these that can be run takes the place of `argv[0]`.
  std::vector<std::string> preferred;
  /// Each is made unless the command's home has it already.
  std::vector<HomeFile> home_files;
};

struct Size {
  std::uint16_t rows = 0;
  std::uint16_t columns = 0;
};

/// Init holds a command's deadline itself, so that it holds while the supervisor is busy or stalled. Each
/// replaces the one before.
struct Deadline {
  /// It counts from now. If it is unset there is no deadline, as for an interpreter that waits for its code.
  std::optional<std::uint64_t> microseconds;
  /// It begins a call in an interpreter that is running already, and the time that init reports starts anew.
  bool restart = false;
  /// At the deadline, first do as for `Interrupt`, and end the command only if no new deadline follows in the
  /// grace.
  bool interrupt = false;
};

/// What init looks at when a command ends.
struct Watchlist {
  /// The sandbox has a network namespace of its own, with only a loopback.
  bool network = false;
  /// The folders of its scratch space. There are none if it does not isolate.
  std::vector<std::string> scratch;
};

/// Descriptors: the `Program`; unless it has a terminal, stdout and stderr; then if flagged stdin, the
/// script, which becomes 3, the code's channel, which becomes 4, and an interpreter's template, which
/// becomes 5.
///
/// One that comes while a command runs takes the place of that, which is an interpreter that was started
/// ahead and turns out not to suit its request. `Started` is not said again.
struct Spawn {
  TaskLocation location;
  bool has_stdin = false;
  bool has_script = false;
  bool has_channel = false;
  bool has_template = false;
  std::optional<Size> terminal;
  Deadline deadline;
  Watchlist watchlist;
  /// The most that one fallocate may take, if that is less than init was started with.
  std::optional<std::uint64_t> most_allocated{};
  /// The command can read and delete, but neither make a file nor write to one.
  bool no_growth = false;
  /// A disk's floor is near, so the command must take room by writing, which the kernel counts.
  bool no_allocation = false;
};

/// TERM to the command's whole tree, then KILL.
struct Stop {
  /// There is no TERM, and no grace in which to go on writing.
  bool at_once = false;
};
/// Interrupts an interpreter context: the main process gets INT, and every other gets KILL. It is answered by
/// `Halted`.
struct Interrupt {};

/// For a context whose code has ended, although its process stays. It is answered by `Evidence`.
/// A lasting sandbox's init takes it too, for what its services have tried.
struct AskForEvidence {
  bool failed = false;
};

/// To the terminal's foreground group, or with no terminal the main process's group.
struct Signal {
  std::int32_t number = 0;
};

// These come before any task, or while an interpreter that was started ahead waits for its code.

/// Descriptor: a channel, on which `Listening` or a `Fault` is the answer. A lasting sandbox takes it at any
/// time.
struct Listen {};

/// Descriptor: a channel, on which `Connected` or a `Fault` is the answer. It may come at any time.
struct Connect {
  std::uint16_t port = 0;
};

/// For a spare: no one call of fallocate, by a command that starts after this, may take more.
struct CapAllocations {
  std::uint64_t bytes = 0;
};

/// For a spare that has been claimed: tasks start in this folder. If it cannot be entered, none does.
struct Enter {
  std::string folder;
};

/// Descriptor: a pipe for the bytes. Those of a `folder` are a tar archive, and until its end the reaper
/// takes a request for each further piece on the same channel.
struct ReadFile {
  TaskLocation location;
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t max_bytes = 0;
  bool workspace_only = false;
  bool folder = false;
};

/// Descriptor: a memfd with the bytes. At offset 0 they replace the file; with none they are appended. With
/// `more`, the file stays as it is, and the reaper takes further bytes on the same channel. Those for a
/// `folder` are a tar archive.
struct WriteFile {
  TaskLocation location;
  std::string path;
  std::optional<std::uint64_t> offset;
  std::optional<std::uint32_t> mode;
  std::optional<std::uint64_t> file_bytes;
  bool more = false;
  bool folder = false;
};

/// A task that only takes the user and enters the folder. It is answered by `Transferred`.
struct TryLocation {
  TaskLocation location;
};

/// Makes the sandbox a lasting one. Answered by `Halted`. Then come only the three requests below.
struct MakeLasting {
  bool temporary_workspace = false;
};

/// Descriptor: a channel for one task.
struct Open {};

/// Descriptor: a finished command's output, which a service still holds. Init reads it and drops it.
struct Drain {};

/// Kills everything but init. With `quit`, init then tidies up and exits. Answered by `Halted`.
struct Halt {
  bool quit = false;
};

/// Whether a lasting sandbox has any process besides init. Answered by `Halted`, although nothing is ended.
struct AskIfEmpty {};

/// Stops a sandbox's commands and services, or lets them go on. Answered by `Halted`.
struct Freeze {
  bool frozen = false;
};

using Request =
    std::variant<Spawn, Stop, ReadFile, WriteFile, MakeLasting, Open, Drain, Halt, Interrupt, Signal, Listen,
                 Deadline, AskIfEmpty, AskForEvidence, TryLocation, Freeze, CapAllocations, Enter, Connect>;

/// A cgroup file, opened read-only, so that reading and parsing it needs no privilege.
enum class Counter : std::uint8_t {
  kCpuNanoseconds,  // cpuacct.usage
  kCpuStat,         // cpu.stat
  kPeakMemory,      // memory.max_usage_in_bytes, memory.peak
  kMemoryEvents,    // memory.oom_control, memory.events
  kPidsEvents,      // pids.events
  kPeakPids,        // pids.peak
  kMemoryStat,      // memory.stat
  kChargedMemory,   // memory.usage_in_bytes, memory.current
  kLast = kChargedMemory,
};

/// Only a container's init has descriptors: one for each counter, and then its mount namespace.
struct Ready {
  bool landlock = false;
  std::vector<Counter> counters;
  /// The git folder that came with a worktree or a submodule, as a path of the host's. No command has run
  /// yet, so this is the launcher's word.
  std::string git_folder;
  /// Only in the answer to a claim: the folder that tasks start in.
  std::string start_folder{};
};

/// Descriptor: the master of its terminal, if it has one.
struct Started {
  /// The pid, in the sandbox, of the process that the command descends from.
  std::int32_t reaper = 0;
};

/// Descriptors, all on the sandbox's loopback and for the proxy: a listener, a socket for datagrams, and if
/// init was given those of redirect.hpp, its sockets that hear of blocked connections.
struct Listening {};

/// Descriptor: a connection to that port on the sandbox's loopback, unless nothing listens there.
struct Connected {
  /// What this has added to `Attempts::closed_ports`.
  std::uint64_t refused_tries = 0;
};

struct StartFailed {
  std::int32_t os_error = 0;
};

/// Since when something has been so: since before the command began, or only since then.
enum class Since : std::uint8_t { kNever, kEarlier, kThisCommand, kLast = kThisCommand };

struct MountPoint {
  std::string path;
  bool read_only = false;
};

/// What a sandbox's network has counted since it was made.
struct Attempts {
  /// Connections and datagrams to an address that it has no route to.
  std::uint64_t no_route = 0;
  /// Datagrams that nothing took. With no network, each look-up of a name makes several.
  std::uint64_t unheard_datagrams = 0;
  /// Connections to a port that nothing listens on.
  std::uint64_t closed_ports = 0;

  bool operator==(const Attempts&) const = default;
};

/// What the kernel shows of the sandbox once a command has ended. If it succeeded, only `attempts` is set.
struct Evidence {
  Attempts attempts;
  /// Some process looked up a name, or tried an address that has no route.
  Since tried_network = Since::kNever;
  Since scratch_full = Since::kNever;
  /// Where the command started.
  std::string cwd;
  /// The file system there has next to no room.
  bool cwd_is_full = false;
  /// It is empty if they are too many for a message.
  std::vector<MountPoint> mounts;
  /// The sandbox has a root, and that does not own the system's files.
  bool foreign_image = false;
};

struct Ended {
  /// This is as `waitpid` gives it, and means nothing if `stopped`.
  std::int32_t wait_status = 0;
  /// The main process was still running when `Stop` or its deadline came.
  bool stopped = false;
  /// Every descendant that had to go is gone, or is stuck in the kernel and will run no more.
  bool clean = false;
  std::uint64_t nanoseconds = 0;
  /// This counts only the processes that have ended.
  std::uint64_t cpu_microseconds = 0;
  /// It was the deadline that stopped it.
  bool timed_out = false;
  /// It started on the reserve of pids, and its processes were killed because they did not fit the limit.
  bool killed_for_pids = false;
  /// The most that any one of its ended processes held.
  std::uint64_t peak_resident_bytes = 0;
  /// All that they took, one after the other or at once.
  std::uint64_t touched_bytes = 0;
  /// In a lasting sandbox, this many of the command's processes stay.
  std::uint64_t left_running = 0;
  /// While it ran, a file on the host could not be given a group, which programs such as sed do not report.
  bool group_refused = false;
  /// Or could not be made set-id.
  bool set_id_refused = false;
  Evidence evidence;
};

struct Transferred {
  std::uint64_t file_bytes = 0;
  bool eof = false;
  /// How many of a folder's entries are of a kind that is not copied.
  std::uint64_t left_out = 0;
};

struct Halted {
  bool clean = false;
  /// Some killed process waits in the kernel, as on a frozen file system, so the sandbox cannot be removed
  /// yet.
  bool stuck = false;
  /// The answer to `AskIfEmpty`.
  bool empty = false;
};

/// A `Fault` says that the sandbox could not be built, that a command's user or folder is wrong, or that a
/// transfer failed. No command was run.
using Event = std::variant<Ready, base::Fault, Started, StartFailed, Ended, Transferred, Halted, Listening,
                           Evidence, Connected>;

}  // namespace pinfold::init
