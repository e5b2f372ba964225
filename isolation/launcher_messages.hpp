// The launcher's closed table of requests, and its replies. A reply repeats its request's ticket.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace pinfold::launcher {

/// Unset: not limited.
struct Limits {
  std::optional<std::uint64_t> cpu_millis;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> pids;
  static auto fields(auto& m) { return std::tie(m.cpu_millis, m.memory_bytes, m.pids); }
};

// From the monitor, once.

/// The most that one user may have.
struct Grant {
  std::uint32_t uid = 0;
  bool namespace_backend = false;
  bool native_backend = false;
  bool host_network = false;
  Limits ceilings;
  static auto fields(auto& m) {
    return std::tie(m.uid, m.namespace_backend, m.native_backend, m.host_network, m.ceilings);
  }
};

/// Descriptors: the channel to the supervisor, and init's program.
struct Setup {
  /// The daemon's socket. Empty for a private daemon, whose one connection has no name.
  std::string socket_path;
  std::vector<Grant> grants;
  /// What no sandbox may see, wherever it lies. Sorted, with every link resolved.
  std::vector<std::string> hidden_paths;
  /// The daemon's other processes, which cgroup v2 needs moved out of the way.
  std::vector<std::int32_t> daemon_pids;
  static auto fields(auto& m) { return std::tie(m.socket_path, m.grants, m.hidden_paths, m.daemon_pids); }
};

/// The answer to `Setup`. A gap says why that limit cannot be enforced here, and is empty if it can.
struct HostReport {
  std::string cgroup;
  std::string cpus_gap;
  std::string memory_gap;
  std::string pids_gap;
  static auto fields(auto& m) { return std::tie(m.cgroup, m.cpus_gap, m.memory_gap, m.pids_gap); }
};

// From the supervisor.

/// Descriptor: a client's connection.
struct Identify {};

/// Descriptor: the client's connection. The ticket names the sandbox from then on.
struct Create {
  bool native = false;
  std::optional<std::string> workspace;
  std::vector<std::string> read_only_paths;
  bool host_network = false;
  Limits limits;
  std::uint64_t scratch_bytes = 0;
  static auto fields(auto& m) {
    return std::tie(m.native, m.workspace, m.read_only_paths, m.host_network, m.limits, m.scratch_bytes);
  }
};

/// Kills what is left of the sandbox with this ticket. Answered when nothing is.
struct Release {};

struct Request {
  std::uint64_t ticket = 0;
  std::variant<Identify, Create, Release> body;
  static auto fields(auto& m) { return std::tie(m.ticket, m.body); }
};

// To the supervisor.

struct Identity {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::int32_t pid = 0;
  static auto fields(auto& m) { return std::tie(m.uid, m.gid, m.pid); }
};

/// A cgroup file, opened read-only, so that reading and parsing it needs no privilege.
enum class Counter : std::uint8_t {
  kCpuNanoseconds,  // cpuacct.usage
  kCpuStat,         // cpu.stat
  kPeakMemory,      // memory.max_usage_in_bytes, memory.peak
  kMemoryEvents,    // memory.oom_control, memory.events
  kPidsEvents,      // pids.events
  kLast = kPidsEvents,
};

/// Descriptors: the channel to init, then one for each counter.
struct Created {
  std::vector<Counter> counters;
  static auto fields(auto& m) { return std::tie(m.counters); }
};

struct Released {};

struct Refused {
  base::Cause cause = base::Cause::kHost;
  std::string message;
  static auto fields(auto& m) { return std::tie(m.cause, m.message); }
};

struct Reply {
  std::uint64_t ticket = 0;
  std::variant<Identity, Created, Released, Refused> body;
  static auto fields(auto& m) { return std::tie(m.ticket, m.body); }
};

/// Host ids from here up are Pinfold's: the first block for the supervisor, each other for one sandbox at a
/// time. They lie above the ranges that systemd, SSSD and useradd hand out, and below 2^31.
inline constexpr std::uint32_t kFirstOwnId = 0x7800'0000;
inline constexpr std::uint32_t kIdsPerBlock = 0x1'0000;
inline constexpr std::uint32_t kSandboxBlocks = 2000;

}  // namespace pinfold::launcher
