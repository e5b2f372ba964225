// What an operator permits. Nothing in this folder touches the system: it maps values to values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/codec.hpp"
#include "base/peer.hpp"
#include "base/stored_image.hpp"
#include "pinfold/names.hpp"

template <>
inline constexpr auto pinfold::base::codec::kLastOf<pinfold::Backend> = pinfold::Backend::kDocker;
template <>
inline constexpr auto pinfold::base::codec::kLastOf<pinfold::Network> = pinfold::Network::kAllow;
template <>
inline constexpr auto pinfold::base::codec::kLastOf<pinfold::Permit> = pinfold::Permit::kModelKey;
template <>
inline constexpr auto pinfold::base::codec::kLastOf<pinfold::WorkspaceMode> = pinfold::WorkspaceMode::kStaged;

namespace pinfold::policy {

using base::Caller;
using Texts = std::vector<std::string>;

inline constexpr const char* kDefaultImage = "pinfold-base:local";
inline constexpr const char* kDefaultShell = "/bin/sh";
/// As a `shell`: the sandbox's or the profile's if one is named, else bash if it is there, else the default.
inline constexpr const char* kAutoShell = "auto";

inline Texts default_interpreters() { return {"python3", "node"}; }

/// From the least strict to the strictest. Only a rule can warn.
enum class Permission : std::uint8_t { kAllow, kWarn, kConfirm, kDeny, kLast = kDeny };
inline constexpr auto kPermissionNames = detail::list("allow", "warn", "confirm", "deny");

/// What a rule with that action does, for a sentence.
constexpr std::string_view verb_of(Permission action) {
  if (action == Permission::kWarn) return "warns of";
  return action == Permission::kDeny ? "denies" : "asks for confirmation of";
}

template <class T>
struct Limit {
  T default_value{};
  std::optional<T> ceiling{};
  /// By the file. Only a limit that is not may be dropped on a host that cannot enforce it.
  bool named = false;
};

template <class T>
struct Named {
  std::string name;
  T value{};
};

struct Rule {
  Texts prefix;
  Permission action = Permission::kDeny;
  std::string reason;
  std::uint32_t line = 0;
};

/// It matches a change set that touches one of `paths`, or that deletes more than `max_deleted` files.
struct ChangeRule {
  Texts paths;
  std::optional<std::uint64_t> max_deleted;
  Permission action = Permission::kDeny;
  std::string reason;
  std::uint32_t line = 0;
};

struct Environment {
  /// Patterns for what a request may set, and for what it may not even so.
  Texts passed = Texts(1, "*");
  Texts barred;
  std::vector<Named<std::string>> set;
};

/// Patterns. The strictest that matches wins, and a tool that matches none is denied.
struct Tools {
  Texts allow = Texts(1, "*");
  Texts confirm;
  Texts deny;
};

/// An HTTPS server that a sandbox reaches with a header that it cannot see. The value is not here, as the
/// supervisor has all this.
struct Route {
  std::string name;
  std::string host;
  std::uint16_t port = 443;
  /// Empty, or with a first slash and no last one.
  std::string path;
  std::string header = "Authorization";
  std::string prefix;
  std::string value_file;
  /// The real folder of `value_file`, and of each link on the way to it. The monitor fills them in.
  std::vector<std::string> value_folders;
  /// Empty: the system's certificates.
  std::string ca_file;
  /// Holds its local address.
  std::string variable;
};

/// An HTTP proxy through which the host reaches other networks.
struct UpstreamProxy {
  /// Of this only the host, the port and any file with "USER:PASSWORD" are used.
  Route server;
  /// The hosts that are reached without it, written as in an allow-list.
  Texts direct;
};

/// What the log gets besides a command's start and end.
struct Recorded {
  bool programs = false;
  bool reads = false;

  [[nodiscard]] bool any() const { return programs || reads; }
  bool operator==(const Recorded&) const = default;
};

/// docs/policy.md has each key. The values here are those of a key that is left out.
struct Profile {
  std::string name;
  base::Who callers;
  std::vector<Backend> backends{Backend::kNamespace};
  /// Where a request with an image may name a `user`. On Docker that means the host's root.
  std::vector<Backend> other_users;
  bool native_root = false;
  bool confirm_native = false;
  /// The safe defaults that a request may widen.
  std::vector<Permit> permits;
  /// Unset: /bin/sh, or what suits a request for `kAutoShell`.
  std::optional<std::string> shell;

  Permission execute = Permission::kConfirm;
  Permission writes = Permission::kAllow;
  std::vector<Rule> rules;
  /// Both the default and the floor.
  WorkspaceMode workspace_mode = WorkspaceMode::kDirect;
  std::vector<ChangeRule> change_rules;
  Tools tools;
  Limit<std::uint64_t> tool_calls{1000};
  /// By `Language`.
  Texts interpreters = default_interpreters();
  std::vector<Texts> preload = std::vector<Texts>(2);
  /// Unset: the calling host is asked.
  std::optional<base::Who> approvers;
  double approval_seconds = 600;
  bool require_reason = false;
  Recorded record;

  /// With every link resolved.
  Texts workspaces;
  /// The same as they were written, where that differs.
  Texts workspace_aliases;
  Texts read_only_paths;
  /// The same with every link resolved.
  Texts real_read_only_paths;
  /// With every link resolved.
  Texts writable_paths;
  /// Absolute and resolved, or relative to the workspace.
  Texts hidden_paths;
  /// Those of the file's `hidden_paths` that are patterns, as `PathPattern` reads them.
  Texts hidden_patterns;
  Texts protected_paths;
  Texts images = Texts(1, kDefaultImage);
  base::AddImages add_images = base::AddImages::kNone;
  Environment env;

  Limit<Network> network{Network::kNone, Network::kNone};
  /// The lists of `network`'s default and ceiling, where those are `kAllow`.
  Texts default_hosts;
  Texts allowed_hosts;
  double network_idle_seconds = 600;
  std::vector<Route> routes;
  std::optional<UpstreamProxy> upstream_proxy;
  /// A host that is not on a sandbox's list is a question for the approver.
  bool confirm_unlisted = false;
  /// A sandbox's owner may connect to its ports.
  bool ports = true;
  Limit<double> timeout_seconds{120, 120};
  Limit<double> cpus{2, 2};
  Limit<std::uint64_t> memory_bytes{1U << 30, 1U << 30};
  Limit<std::uint64_t> pids{512, 512};
  Limit<std::uint64_t> disk_bytes{std::uint64_t{10} << 30, std::uint64_t{10} << 30};
  /// If it is named, scratch folders are in memory. A default that does not fit in the memory limit gives way
  /// to half of that.
  Limit<std::uint64_t> scratch_bytes{UINT64_MAX};
  Limit<std::uint64_t> file_bytes{UINT64_MAX};
  Limit<std::uint64_t> capture_bytes{256 << 10};
  Limit<std::uint64_t> save_bytes{0};
  Limit<std::uint64_t> body_chars{50'000};
  Limit<std::uint64_t> preview_chars{8'000};
  /// For each caller.
  std::optional<std::uint64_t> concurrency;
  std::optional<std::uint64_t> sandboxes;
  /// A lasting sandbox that no call has used for this long is stopped.
  std::optional<double> idle_stop_seconds;

  /// The line of each key that the file has.
  std::vector<Named<std::uint32_t>> lines;

  /// 0 if the key was left out.
  [[nodiscard]] std::uint32_t line_of(std::string_view key) const;
  /// For a message: "profile 'agents' (memory, line 12)".
  [[nodiscard]] std::string cite(std::string_view key) const;
  /// Whether a sandbox on this back end may have a network of its own, as opposed to the proxy.
  [[nodiscard]] bool allows_network(Backend backend) const;
  /// A key that the native back end could not enforce, if the profile has one.
  [[nodiscard]] std::optional<std::string> beyond_native() const;
  /// Its routes, and its upstream proxy if that has a secret too.
  [[nodiscard]] std::vector<const Route*> secret_holders() const;
  [[nodiscard]] Permission tool(std::string_view tool_name) const;
};

struct Audit {
  bool sync_each = false;
  std::uint64_t rotate_bytes = 64 << 20;
  /// RE2 patterns.
  Texts redact;
  /// Also redact the common forms of secrets.
  bool redact_common = true;
  /// Full files are compressed.
  bool compress = true;
  /// A file is retired once its newest record is this old, or the newer files take this much of the disk.
  std::optional<double> retire_after_seconds;
  std::optional<std::uint64_t> retire_above_bytes;
};

/// A number of bytes or of processors, or a share of what the host has.
struct Amount {
  double value = 0;
  bool is_share = false;
  /// By the file. Only one that is not may be dropped on a host that cannot enforce it.
  bool named = false;
};

/// The most that sandboxes may use together.
struct Total {
  std::optional<Amount> cpus;
  std::optional<Amount> memory;
  std::optional<Amount> disk;
};

/// The monitor turns each share into a number before it hands the policy out.
struct Totals {
  /// The rest is for the host's own programs, the daemon among them.
  static constexpr Amount kUsualShare{.value = 0.8, .is_share = true};

  Total host{.memory = kUsualShare, .disk = kUsualShare};
  Total caller;
};

struct Policy {
  /// A caller who names no profile gets the first that lists them. The default one is first.
  std::vector<Profile> profiles;
  /// Who may see and end everybody's commands and sandboxes.
  base::Who operators;
  Audit audit;
  Totals totals;
  /// The SHA-256 of the file.
  std::string hash = "built-in";

  /// As a caller, an approver or an operator.
  [[nodiscard]] bool admits(const Caller& caller) const;
  [[nodiscard]] const Profile* find(std::string_view name) const;
  /// Throws POLICY_DENIED if the caller has no such profile.
  [[nodiscard]] const Profile& profile_for(const Caller& caller,
                                           const std::optional<std::string>& name) const;
};

/// Admits only `owner`, has defaults but no ceilings, and wants native commands confirmed.
Policy built_in_policy(std::uint32_t owner, bool docker_root = false);

}  // namespace pinfold::policy
