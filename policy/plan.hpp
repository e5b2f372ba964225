#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/request.hpp"
#include "policy/deadline.hpp"
#include "policy/policy.hpp"

namespace pinfold::policy {

/// For each control, why this host cannot enforce it and the remedy. Empty where it can.
struct HostGaps {
  std::string cpus;
  std::string memory;
  std::string pids;
  std::string other_users;
};

/// Everything that is decided about a call before it runs.
struct Plan {
  /// What to run, and the options that no policy bears on. The members below override their namesakes here.
  ExecRequest request;
  std::string profile;
  Backend backend = Backend::kNamespace;
  std::optional<std::string> image;
  /// The sandbox can run commands as its root and its other users.
  bool other_users = false;
  Writes writes = Writes::kAllow;
  Network network = Network::kNone;
  /// A limit that is unset is not enforced.
  Limits limits;
  Deadline timeout;
  std::uint64_t head_bytes = 0;
  std::uint64_t tail_bytes = 0;
  std::uint64_t max_chars = 0;
  std::uint64_t preview_chars = 0;
  /// Set if the caller must confirm first: the rule that says so.
  std::optional<std::string> confirm;
  /// Default limits that were dropped because of a gap in the host.
  std::vector<std::string> warnings;
};

/// What a handle on a lasting sandbox allows.
struct Rights {
  bool borrowed = false;
  std::optional<std::string> cwd;
  Writes writes = Writes::kAllow;
  std::optional<double> command_timeout_seconds;
};

/// The plan for this caller's request, or a refusal as a thrown `pinfold::Error`.
Plan decide(const Policy& policy, const HostGaps& gaps, const Caller& caller, ExecRequest request);

/// The same for a lasting sandbox. Its plan has no program.
Plan decide_sandbox(const Policy& policy, const HostGaps& gaps, const Caller& caller,
                    const SandboxRequest& request);
/// The same for a command in the lasting sandbox whose plan is `sandbox`.
Plan decide_within(const Policy& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                   ExecRequest request);
/// A borrower's rights, which are never wider than the lender's.
Rights narrow(const Rights& lender, const BorrowRequest& request);

}  // namespace pinfold::policy
