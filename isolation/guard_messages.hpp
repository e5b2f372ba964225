// What the supervisor and a workspace's guard say to each other.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/peer.hpp"
#include "isolation/disk_room.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::guard {

/// The launcher sends this on a channel of its own, in a memfd. Then come the folders, one to a packet.
struct Setup {
  /// The first is the workspace, if there is one. The others are those that the sandbox can write besides.
  std::uint64_t folders = 0;
  bool has_workspace = false;
  /// Of those, the one that came with a worktree or a submodule.
  std::string git_folder;
  /// The sandbox has the workspace at its path on the host.
  bool host_paths = true;
  /// The homes' start-up files that lie in the folders.
  std::vector<std::string> start_up_files;
  /// It replaces the home that the guard has in its environment.
  std::optional<std::string> home;
  /// For a root caller's spare, whose guard started before the folders' owner was known: whom to become.
  std::optional<base::Caller> owner;
};

/// This is sent before and after each command or file write, and is answered by a `Report`.
struct Inspect {
  /// Nothing has run in the sandbox since the last time, so whatever has changed is the host's own doing.
  bool trusted = false;
  /// Something may run in the sandbox after this.
  bool in_use = false;
  /// Say which paths to make read-only.
  bool wants_covers = false;
  /// False with the permit for git: then only a home's start-up files and other worktrees are guarded.
  bool git = true;
  /// The sandbox is staged, and so cannot reach the host's files. Change nothing there, and say what is
  /// `barred`. It goes with `trusted`.
  bool look_only = false;
  /// The command that the last one prepared for will not come, so take back what was made for it. It goes
  /// with `trusted`.
  bool called_off = false;
};

/// The last report's `covers` are in place.
struct Covered {};

using Request = std::variant<Inspect, Covered>;

/// Paths are relative to the workspace, or absolute in another writable folder.
struct Moved {
  std::string path;
  /// Empty if it could not be moved.
  std::string to;
};

struct Report {
  std::vector<std::string> covers;
  /// The first few, of `moved_count`.
  std::vector<Moved> moved;
  std::uint64_t moved_count = 0;
  /// The one that it guards besides the workspace, if any.
  std::string git_folder;
  /// The workspace is only a part of a work tree.
  bool repository_above = false;
  /// With `look_only`: what is covered already, and what would have been made and covered.
  std::vector<std::string> barred;
  /// How full the disk of each writable folder is.
  std::vector<meter::Room> rooms{};
};

/// In the order of `init::Event`, so that a guard which could not be started is reported as an init is.
using Event = std::variant<Report, base::Fault>;

}  // namespace pinfold::guard
