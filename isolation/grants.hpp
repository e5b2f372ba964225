// The check that the launcher and the broker each make of every `Create`, since the supervisor may be taken
// over.
#pragma once

#include <unistd.h>

#include <algorithm>

#include "base/bounds.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

inline bool well_formed(const Create& request) {
  const Limits& limits = request.limits;
  const auto absolute = [](const std::string& path) { return path.starts_with('/'); };
  return (!limits.cpu_millis || base::kCpus.holds(static_cast<double>(*limits.cpu_millis) / 1000)) &&
         (!limits.memory_bytes || base::kMemoryBytes.holds(*limits.memory_bytes)) &&
         (!limits.pids || base::kPids.holds(*limits.pids)) && absolute(request.workspace.value_or("/")) &&
         request.read_only_paths.size() <= (request.kind == Kind::kNamespace ? base::kMaxReadOnlyPaths : 0) &&
         std::ranges::all_of(request.read_only_paths, absolute) &&
         (request.image ? base::is_image_name(*request.image)
                        : request.kind != Kind::kDocker && !request.other_users) &&
         (request.kind == Kind::kNative ? request.network && !request.image
                                        : base::kScratchBytes.holds(request.scratch_bytes));
}

inline void check_granted(const std::vector<Grant>& grants, const base::Caller& caller,
                          const Create& request) {
  if (!well_formed(request)) throw base::Failure(base::Cause::kInvalid, "malformed request");
  const auto within = [](const std::optional<std::uint64_t>& limit,
                         const std::optional<std::uint64_t>& ceiling) {
    return !ceiling || (limit && *limit <= *ceiling);
  };
  const auto permits = [&](const Grant& grant) {
    return grant.uid == caller.uid && grant.kind == request.kind && (grant.network || !request.network) &&
           (grant.other_users || !request.other_users) &&
           within(request.limits.cpu_millis, grant.ceilings.cpu_millis) &&
           within(request.limits.memory_bytes, grant.ceilings.memory_bytes) &&
           within(request.limits.pids, grant.ceilings.pids);
  };
  // Without root, a sandbox can only have the daemon's own ids.
  if ((::geteuid() != 0 && caller.uid != ::geteuid()) || std::ranges::none_of(grants, permits)) {
    throw base::Failure(base::Cause::kDenied,
                        "the request is beyond what the policy gives uid " + std::to_string(caller.uid));
  }
}

}  // namespace pinfold::launcher
