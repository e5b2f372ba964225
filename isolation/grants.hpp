// The check that the launcher and the broker each make of every `Create`, since the supervisor may be taken
// over.
#pragma once

#include <unistd.h>

#include <algorithm>

#include "base/bounds.hpp"
#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/launcher_messages.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {

inline bool well_formed_image(const Create& request) {
  const Ids& ids = request.callers_ids;
  if (!request.stored_image) return ids == Ids{} || ids == Ids{0, 0};
  return request.kind == Kind::kNamespace && request.image && base::is_digest(request.stored_image->digest) &&
         ids.uid < kIdsPerBlock && ids.gid < kIdsPerBlock;
}

inline bool well_formed(const Create& request) {
  const Limits& limits = request.limits;
  const auto absolute = [](const std::string& path) { return path.starts_with('/'); };
  return (!limits.cpu_millis || base::kCpus.holds(static_cast<double>(*limits.cpu_millis) / 1000)) &&
         (!limits.memory_bytes || base::kMemoryBytes.holds(*limits.memory_bytes)) &&
         (!limits.pids || base::kPids.holds(*limits.pids)) && absolute(request.workspace.value_or("/")) &&
         absolute(request.home.value_or("/")) && (!request.guard || request.shares_folders()) &&
         request.writable_paths.size() <= (request.shows_host_paths() ? base::kMaxWritablePaths : 0) &&
         std::ranges::all_of(request.writable_paths, absolute) &&
         request.credential_files.size() <= base::kMaxCredentialFiles &&
         request.read_only_paths.size() <= (request.kind == Kind::kNamespace ? base::kMaxReadOnlyPaths : 0) &&
         std::ranges::all_of(request.read_only_paths, absolute) &&
         (request.image ? base::is_image_name(*request.image)
                        : request.kind != Kind::kDocker && !request.other_users) &&
         well_formed_image(request) &&
         (!request.second_home || (request.lasting && base::is_second_home(*request.second_home))) &&
         (request.kind != Kind::kNative || (request.network && !request.image)) &&
         (request.ahead ? request.kind == Kind::kNamespace && !request.shares_folders() &&
                              !request.staged() && !request.lasting && !request.rescue
                        : !request.awaits_workspace) &&
         (request.awaits_workspace || !request.awaits_staging);
}

/// A sandbox has only its caller's layers, and a limit on whatever it can write.
inline bool well_formed_files(const Create& request, uid_t caller) {
  const auto is_stack = [caller](const std::vector<std::string>& names) {
    return names.size() <= layout::kMaxLayers &&
           std::ranges::all_of(
               names, [caller](const std::string& name) { return layout::is_layer_of(name, caller); });
  };
  const bool has_layers = request.has_layers();
  if (request.kind == Kind::kNative) return !has_layers && !request.rescue;
  // Only root's launcher can mount anything for a container.
  if (request.kind == Kind::kDocker && ::geteuid() != 0)
    return !has_layers && (request.scratch_bytes == 0 || base::kScratchBytes.holds(request.scratch_bytes));
  return is_stack(request.own_layers) && is_stack(request.staged_layers) &&
         is_stack(request.rescued_layers) &&
         (request.rescued_layers.empty() || (request.rescue && request.workspace_alias)) &&
         (!has_layers || base::kDiskBytes.holds(request.disk_bytes)) &&
         (!request.own_layers.empty() || base::kScratchBytes.holds(request.scratch_bytes));
}

inline bool within(const std::optional<std::uint64_t>& limit, const std::optional<std::uint64_t>& ceiling,
                   bool droppable) {
  return !ceiling || (limit ? *limit <= *ceiling : droppable);
}

/// A rescue has nothing of the host's, and small limits unless its caller may have more.
inline bool fits_rescue(const Grant& grant, const Create& request) {
  const auto modest = [](const auto& limit, const auto& ceiling, std::uint64_t usual) {
    return within(limit, ceiling ? std::optional(std::max(*ceiling, usual)) : std::nullopt, false);
  };
  const Permits& permits = request.permits;
  return request.kind == Kind::kNamespace && request.own_layers.size() > 1 && !request.shares_folders() &&
         request.read_only_paths.empty() && !request.network && !permits.set_id && !permits.sockets &&
         !permits.credentials && !permits.group_files &&
         modest(request.limits.cpu_millis, grant.ceilings.cpu_millis, 2000) &&
         modest(request.limits.memory_bytes, grant.ceilings.memory_bytes, 1 << 30) &&
         modest(request.limits.pids, grant.ceilings.pids, 512);
}

inline bool fits_files(const Grant& grant, const Create& request) {
  const bool writes_to_host = request.shares_folders() && !request.staged() && !grant.read_only_workspace;
  // A user's container with no size for its scratch has only the memory limit to hold that.
  const bool unsized =
      request.own_layers.empty() && request.scratch_bytes == 0 && request.kind == Kind::kDocker;
  return request.guard || ((unsized ? UINT64_MAX : request.scratch_bytes) <= grant.scratch_bytes &&
                           request.disk_bytes <= grant.disk_bytes && !(grant.must_stage && writes_to_host));
}

inline bool permitted(const Grant& grant, const base::Caller& caller, const Create& request) {
  const Permits& asked = request.permits;
  const Permits& most = grant.permits;
  // Otherwise a set-id file could belong to someone other than an ordinary caller.
  const bool own_files = caller.uid != 0 && (request.kind != Kind::kDocker || !request.other_users);
  return (!asked.set_id || (most.set_id && own_files)) && (!asked.sockets || most.sockets) &&
         (!asked.credentials || most.credentials) && (!asked.group_files || most.group_files);
}

/// Whether a claim may make `request` of `spare`. The sandbox cannot be relieved of a path that it has.
inline bool fits_spare(const Create& spare, const Create& request) {
  const auto is_asked_for = [&request](const std::string& path) {
    return std::ranges::count(request.read_only_paths, path) > 0;
  };
  return base::encode(spare.fixed_part()) == base::encode(request.fixed_part()) && !request.ahead &&
         spare.awaits_workspace == request.workspace.has_value() &&
         std::ranges::all_of(spare.read_only_paths, is_asked_for);
}

/// These are init's arguments for what it enforces itself. init/main.cpp explains each.
inline std::vector<std::string> init_options(const Create& request) {
  std::vector<std::string> options;
  if (request.kind != Kind::kNative && !request.permits.sockets) options.emplace_back("no_sockets");
  if (request.guards_set_id()) options.emplace_back("no_set_id");
  if (request.kind != Kind::kNative) options.emplace_back("own_ipc");
  if (request.other_users) options.push_back("caller=" + std::to_string(request.callers_ids.uid));
  if (request.has_layers() && !request.ahead)
    options.push_back("disk_bytes=" + std::to_string(request.disk_bytes));
  // The launcher chooses the cores of its own sandboxes.
  if (request.kind == Kind::kDocker && request.limits.cpu_millis)
    options.push_back("cpu_millis=" + std::to_string(*request.limits.cpu_millis));
  if (request.pid_reserve() > 0) {
    options.push_back("pid_reserve=" + std::to_string(request.pid_reserve()));
    options.push_back("pid_total=" + std::to_string(request.cgroup_pids().value_or(0)));
  }
  return options;
}

/// Paths are left for whoever opens them to check, with `check_within_grant`. Whether an engine does lack
/// a limit that was dropped is left for the broker.
inline const Grant& find_grant(const Grants& grants, const base::Caller& caller, const Create& request) {
  if (!well_formed(request) || !(request.guard || well_formed_files(request, caller.uid)))
    throw base::Failure(base::Cause::kInvalid, "malformed request");
  const auto found = std::ranges::find_if(grants, [&](const Grant& grant) {
    if (request.rescue) return grant.callers.includes(caller) && fits_rescue(grant, request);
    return grant.profile == request.profile && grant.kind == request.kind && grant.callers.includes(caller) &&
           (!grant.not_root || caller.uid != 0) && (grant.network || !request.network) &&
           (grant.other_users || !request.other_users) && permitted(grant, caller, request) &&
           (!request.image || base::matches_any(*request.image, grant.images)) &&
           (!request.stored_image || request.stored_image->shared ||
            grant.add_images != base::AddImages::kNone) &&
           fits_files(grant, request) &&
           within(request.limits.cpu_millis, grant.ceilings.cpu_millis, grant.droppable.cpus) &&
           within(request.limits.memory_bytes, grant.ceilings.memory_bytes, grant.droppable.memory) &&
           within(request.limits.pids, grant.ceilings.pids, grant.droppable.pids);
  });
  // Without root, a sandbox can only have the daemon's own ids.
  if ((::geteuid() != 0 && caller.uid != ::geteuid()) || found == grants.end()) {
    throw base::Failure(base::Cause::kDenied,
                        "the request is beyond what the policy gives uid " + std::to_string(caller.uid));
  }
  return *found;
}

inline void check_within_grant(const Grant& grant, const std::string& real_path, bool is_workspace) {
  if (!base::is_within_any(real_path, grant.workspaces) &&
      !base::is_within_any(real_path, grant.writable_paths) &&
      (is_workspace || !base::is_within_any(real_path, grant.read_only_paths))) {
    throw base::Failure(base::Cause::kDenied, "the path leads to " + real_path +
                                                  ", outside the folders of profile '" + grant.profile + "'");
  }
}

/// A lasting sandbox needs this check, because a mask falls off when its file is replaced on the host, as a
/// key is at each rotation.
inline void check_holds_no_key(const Grant& grant, const std::string& real_path) {
  for (const std::string& folder : grant.key_folders) {
    if (base::is_within(folder, real_path)) {
      throw base::Failure(base::Cause::kDenied,
                          "a lasting sandbox may not show " + folder +
                              ", which holds a route's secret or a link to it: move that");
    }
  }
}

/// Where `paths` are on the host, for a sandbox that is shown `real_path`. A relative one counts from there,
/// and from each folder above that could be a workspace: naming a folder further in must not get past it.
inline std::vector<std::string> anchored(const Grant& grant, const std::vector<std::string>& paths,
                                         const std::string& real_path) {
  std::vector<std::string> found;
  for (const std::string& path : paths) {
    if (path.starts_with('/')) found.push_back(path);
    for (std::string folder = real_path; !path.starts_with('/') && !folder.empty();
         folder.resize(folder.rfind('/'))) {
      if (base::is_within_any(folder, grant.workspaces) || base::is_within_any(folder, grant.writable_paths))
        found.push_back(std::string(folder).append("/").append(path));
    }
  }
  return found;
}

/// What must stay read-only, if it is in this workspace or holds it.
inline std::vector<std::string> protected_around(const Grant& grant, const std::string& workspace) {
  std::vector<std::string> paths = anchored(grant, grant.protected_paths, workspace);
  for (const std::string& path : grant.read_only_paths) {
    if (base::is_within_any(path, grant.workspaces) || base::is_within_any(path, grant.writable_paths))
      paths.push_back(path);
  }
  return paths;
}

/// False if the monitor has gone.
inline bool receive_grants(int monitor, Grants& grants) {
  const base::Packet packet = base::receive_packet(monitor);
  if (packet.transfer != base::Transfer::kDone) return false;
  base::codec::require(packet.fds.size() == 1);  // Better to end than to go on under the old ones.
  grants = base::decode<Grants>(base::read_all(packet.fds[0].get(), "the grants"));
  return true;
}

}  // namespace pinfold::launcher
