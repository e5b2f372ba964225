// The request table, and the sandboxes that exist.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/fd.hpp"
#include "base/peer.hpp"
#include "isolation/launcher/cgroup.hpp"
#include "isolation/launcher/child.hpp"
#include "isolation/launcher/fresh_layers.hpp"
#include "isolation/launcher/layers_helper.hpp"
#include "isolation/launcher/mounters.hpp"
#include "isolation/launcher/survey.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

class Launcher {
 public:
  Launcher(Setup setup, int supervisor, std::vector<base::Fd> programs);

  [[nodiscard]] HostReport report() const;
  [[nodiscard]] bool connected() const { return connected_; }
  /// Whether a released sandbox, or a stray process, is not yet gone.
  [[nodiscard]] bool destroying() const { return !released_.empty() || strays_possible_; }

  /// Inits, helpers and mounters.
  [[nodiscard]] std::set<pid_t> own_children() const;

  void answer_one();
  /// Reaps children, and finishes destroying what can be.
  void tidy();
  void release_all();
  void retire_mounters() { mounters_.retire(); }
  /// Call this last.
  void finish() { remove_temporary_layers(shared_); }

  /// Sandboxes that were built ahead under the old ones can no longer be claimed.
  void use(Grants grants);

 private:
  struct Sandbox {
    /// 0 once reaped.
    pid_t init = 0;
    std::uint32_t id_block = 0;
    Cgroup cgroup;
    /// Of a container's folders, while those are attached on the host.
    std::vector<std::string> mount_points;
    // What it was built from. The grant is a copy, as a reload may come.
    Create request;
    Grant grant;
    base::Caller caller;
    /// The host's files as they were before its masks were last made. Empty if that is not known.
    std::string survey;
    /// What becomes `survey` if the renewal of its covers succeeds.
    std::string next_survey{};
    /// The other end of `Launch::built`, until that has been heard.
    base::Fd built{};
    /// A spare's guard waits for its folders on this.
    base::Fd to_guard{};
    /// A spare's pinfold-changes waits for its views on this.
    base::Fd to_changes{};
    base::Fd container_mounts{};
    cores::List cores{};
    /// How init ended, once it is reaped.
    std::optional<std::int32_t> wait_status{};
  };

  static uid_t first_host_id(const Create& request, std::uint32_t id_block);
  static Limits cgroup_limits(const Create& request);
  static std::pair<base::Fd, base::Fd> channel_if(bool wanted);
  static void detach_folders(std::vector<std::string>& mount_points);

  void identify(std::uint64_t ticket, int connection);
  void create(std::uint64_t ticket, const Create& request, base::Fd connection);
  void check_room_for_helper() const;
  /// Has `start` fork a helper, and answers with the other end of the channel that it is given.
  void start_helper(std::uint64_t ticket, const std::function<pid_t(int)>& start);
  void open_guard(std::uint64_t ticket);
  /// Answers with `fds`, and if `views` is set with a channel to a pinfold-changes that gets its views there.
  void reply_created(std::uint64_t ticket, const Created& created, std::vector<int> fds,
                     const base::Fd& views);
  void open_changes(std::uint64_t ticket, OpenChanges request, base::Fd connection);
  void find_image(std::uint64_t ticket, const FindImage& request, int connection);
  void open_images(std::uint64_t ticket, const OpenImages& request, base::Fd connection);
  void open_layers(std::uint64_t ticket);
  /// Starts a helper among the mounts of the running sandbox with this ticket. `start` gets a pidfd of its
  /// init, or a container's mount namespace.
  void start_inside(std::uint64_t ticket, pid_t (*start)(const Launch&, int), std::vector<base::Fd> fds = {});
  /// The first request that needs a container's mount namespace brings it.
  static void keep_container_mounts(Sandbox& sandbox, std::vector<base::Fd> fds);
  void open_usage(std::uint64_t ticket, const OpenUsage& request);
  void use_totals(const Grant& grant);
  void cover(std::uint64_t ticket, const Cover& request, std::vector<base::Fd> fds);
  /// Empty if the host's files cannot be looked at without waiting.
  std::string try_survey(const Create& request, const Grant& grant, const base::Caller& caller);
  void release(std::uint64_t ticket);
  void claim(std::uint64_t ticket, const Create& request);
  /// Throws unless the sandbox has left the host's mounts: until then, a mounter that joined it would be at
  /// work among those. The first call returns what came with that word.
  static std::vector<base::Fd> require_built(Sandbox& sandbox);
  /// Gives the spare as many cores as the limits call for.
  void move_to_cores(Sandbox& spare, const Limits& limits, const base::Fd& online);
  void reply(const Reply& message, const std::vector<int>& fds = {});

  std::uint32_t free_id_block();
  cores::List choose_cores(const Limits& limits);

  void reap();
  void note_renewals();

  Setup setup_;
  int supervisor_;
  bool connected_ = true;
  bool strays_possible_ = false;
  Shared shared_;
  Mounters mounters_{shared_};
  FreshLayers fresh_layers_{shared_};
  Cgroups cgroups_;
  std::map<std::uint64_t, Sandbox> sandboxes_;
  std::set<std::uint64_t> released_;
  Grants grants_;
  /// Those in force, encoded.
  std::string totals_;
  std::set<std::uint64_t> unclaimed_;
  /// The children that end with their channels.
  std::set<pid_t> helpers_;
  std::set<pid_t> layers_helpers_;
  Surveyor surveyor_;
  std::uint32_t last_id_block_;
  std::size_t next_core_;
};

}  // namespace pinfold::launcher
