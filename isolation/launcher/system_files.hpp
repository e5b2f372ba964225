// What a sandbox with no image is shown of the host's installed system.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// Those after /opt hold public data that installed programs need: certificates, the lists of packages, TeX's
/// formats, dictionaries and fonts' caches.
inline constexpr std::array kSystemFolders{"/usr",
                                           "/bin",
                                           "/sbin",
                                           "/lib",
                                           "/lib32",
                                           "/lib64",
                                           "/libx32",
                                           "/etc",
                                           "/opt",
                                           "/nix/store",
                                           "/var/cache/fontconfig",
                                           "/var/lib/aspell",
                                           "/var/lib/ca-certificates",
                                           "/var/lib/dictionaries-common",
                                           "/var/lib/dpkg",
                                           "/var/lib/gems",
                                           "/var/lib/ghc",
                                           "/var/lib/ghostscript",
                                           "/var/lib/ispell",
                                           "/var/lib/libreoffice",
                                           "/var/lib/mecab",
                                           "/var/lib/pacman/local",
                                           "/var/lib/rpm",
                                           "/var/lib/sgml-base",
                                           "/var/lib/tex-common",
                                           "/var/lib/texmf"};

/// The system folders that this host has and does not hide. One that is a link has no `tree`, and its target
/// for a `real_path`.
std::vector<HostTree> clone_system_folders(const std::vector<Hidden>& hidden);

/// What links in /etc lead to, where that lies outside the system folders and any user may read it.
std::vector<HostTree> clone_link_targets(const std::vector<Hidden>& hidden);

/// The files that ssh's configuration includes, by path. It refuses them unless they belong to root or to its
/// own user, and the host's root is nobody in a sandbox. So the sandbox gets copies.
std::map<std::string, std::string> included_ssh_files(int proc, const std::vector<Hidden>& hidden);

}  // namespace pinfold::launcher
