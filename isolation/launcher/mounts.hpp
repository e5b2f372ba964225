// The kernel's mount interface, by descriptor. A "tree" is a mount, with those below it, that is not yet
// attached.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::launcher {

// MOUNT_ATTR_*.
inline constexpr std::uint64_t kReadOnly = 0x1;
inline constexpr std::uint64_t kNoSuid = 0x2;
inline constexpr std::uint64_t kNoDev = 0x4;
inline constexpr std::uint64_t kNoExec = 0x8;
inline constexpr std::uint64_t kNoLinks = 0x20'0000;

/// After this, no mount made here reaches the host, and none made there reaches us.
void make_mounts_private();

/// Moves to a private copy of the present mounts.
void copy_mounts();

/// One with an empty value is a flag.
using MountOption = std::pair<const char*, std::string>;

base::Fd new_file_system(const char* type, const std::vector<MountOption>& options, std::uint64_t attributes);
/// A copy of `path` under `dir` (of `dir` itself, if empty), with `attributes` added on every mount in it.
base::Fd clone_tree(int dir, const std::string& path, std::uint64_t attributes);
/// The same for a folder among the host's own mounts. Nothing mounted in the copy reaches the host, nor the
/// other way round.
base::Fd clone_private_tree(int dir, std::uint64_t attributes);
/// False if a file system in the tree cannot be id-mapped.
bool map_ids(int tree, int user_namespace);
/// It changes this mount alone, and none below it.
void make_read_only(int mount);
bool is_mount_point(int file);
bool is_read_only(int file);
bool is_on_overlay(int file);
/// Makes an overlay forget the names that it has looked up and does not use, so that it shows the lower
/// folders as they are now.
void forget_names(int overlay);
/// A second view of an attached tree. From now on, what is mounted in either appears in both.
base::Fd linked_view(int tree);
/// A copy of `file`, to be mounted on top of it. It is not linked to the mount that it is from: if it were,
/// each later mount would be repeated in every such copy.
base::Fd copy_for_cover(int file, std::uint64_t attributes);

/// Opens `path` under `root`, following no link: a last part that is a link is itself what is opened.
base::Fd open_under(int root, const std::string& path);
/// This is like `open_under`, but is empty if there is no such file.
base::Fd find_under(int root, const std::string& path);
/// `name` is only for errors.
void attach(int tree, int target, const std::string& name);

/// Makes `root`, which is attached over "/", the root, and lets go of the host's mounts.
void pivot_into(int root);

}  // namespace pinfold::launcher
