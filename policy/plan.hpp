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
};

/// Everything that is decided about a call before it runs.
struct Plan {
  /// What to run, and the options that no policy bears on. The members below override their namesakes here.
  ExecRequest request;
  std::string profile;
  Backend backend = Backend::kNamespace;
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

/// The plan for this caller's request, or a refusal as a thrown `pinfold::Error`.
Plan decide(const Policy& policy, const HostGaps& gaps, const Caller& caller, ExecRequest request);

}  // namespace pinfold::policy
