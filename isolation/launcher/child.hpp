// From clone to the exec of init.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/peer.hpp"
#include "isolation/cores.hpp"
#include "isolation/launcher/cgroup_version.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

/// These are the same for every sandbox.
struct Shared {
  /// Started as root.
  bool privileged = false;
  /// The daemon's own, which a new user namespace hides.
  uid_t uid = 0;
  gid_t gid = 0;
  /// By `Program`.
  std::vector<base::Fd> programs;
  Filters filters;
  const Setup& setup;
  /// The launcher's mount namespace.
  base::Fd host_mounts;
  /// The helpers' stdout and stderr, which take nothing. With its capabilities over files, one could change
  /// the mode of the host's /dev/null.
  base::Fd null;
};

/// A request that has passed the launcher's checks.
struct Launch {
  const Shared& shared;
  const Create& request;
  const Grant& grant;
  const base::Caller& caller;
  /// The sandbox's block of ids starts here. Only a privileged launcher uses it.
  uid_t first_host_id;
  const CgroupAccess& cgroup;
  /// Init's end of its channel.
  int channel;
  /// A container's scratch folders are attached at the first, and its workspace at the second.
  std::vector<std::string> mount_points{};
  /// Empty: all of the daemon's.
  cores::List cores{};
  /// For a staged sandbox: the channel on which its views go to its pinfold-changes. For a spare's
  /// guard: the one on which its folders come.
  int handover = -1;
  /// A namespace sandbox says on this that it has left the host's mounts. A spare sends its list of cores
  /// along, and then its `user_namespace_ahead` if it has one.
  int built = -1;
  /// What `user_namespace_ahead` made for the spare that is being claimed.
  int mount_users = -1;
  /// For a helper inside a sandbox: a number that no other sandbox has now.
  std::uint32_t id_block = 0;
};

/// Returns at once with the child's pid. The child becomes init, or sends `base::Fault` and exits.
pid_t start_child(const Launch& launch);

/// Runs `work` in a child that has just been forked. It ends by an exec; or else `init::Ready` is sent on
/// `channel`, or the `base::Fault` that it threw, and the child exits.
[[noreturn]] void in_child(int channel, const std::function<void()>& work) noexcept;

/// The same on `launch.channel`. If the host bars a step, the fault says what to do about that.
[[noreturn]] void in_child_for(const Launch& launch, const std::function<void(const Launch&)>& work);

/// For a child that waits before any exec. The launcher's descriptors would keep other sandboxes' channels
/// and locks open.
void close_all_but(std::vector<int> kept);

/// Starts one of the helpers. It gets `channel` as stdin, and no other descriptor but those that are `kept`.
/// A `filter` is loaded last.
void exec_helper(const Shared& shared, Program program, int channel, std::vector<std::string> arguments,
                 const std::vector<int>& kept, std::vector<std::string> environment = {},
                 const base::Filter& filter = {});

}  // namespace pinfold::launcher
