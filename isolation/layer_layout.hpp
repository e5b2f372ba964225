// What a layer is on disk. It is a folder named UID-ID, for the caller whose it is, and holds:
//
//   parts/NAME/  An overlay's upper folder, and later one of its lower folders. NAME is "scratch",
//                "image-HASH" or "folder-HASH". Folders in it may have overlay's marks, as extended
//                attributes.
//   image        A link to the record of a stored image, which keeps that in use. See image_layout.hpp.
//   notes/       What pinfold-changes remembers of a staged view.
//   work-N/      Overlay's work folders, which hold nothing that lasts.
//
// Files in "scratch" and an image's part have the ids that the sandbox sees, and those in a folder's part the
// host's ids. Each mount maps them, so any sandbox of that caller can stack any layer with no chown.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace pinfold::layout {

inline constexpr const char* kParts = "parts";
inline constexpr const char* kNotes = "notes";
inline constexpr const char* kScratchPart = "scratch";
/// The kernel stacks no more than 500.
inline constexpr std::size_t kMaxLayers = 400;

struct ScratchFolder {
  /// In the part "scratch".
  const char* name;
  /// In the sandbox.
  const char* path;
  unsigned mode;
  /// Otherwise it is root's: programs that run as the sandbox's root distrust a shared folder of another's.
  bool is_users;
};

/// The last is used only by a sandbox that has no workspace of the host's.
inline constexpr std::array<ScratchFolder, 5> kScratchFolders{{{"tmp", "/tmp", 01777, false},
                                                               {"var-tmp", "/var/tmp", 01777, false},
                                                               {"shm", "/dev/shm", 01777, false},
                                                               {"home", "/home/sandbox", 0700, true},
                                                               {"workspace", "/workspace", 0755, true}}};

inline bool is_layer_name(std::string_view name) {
  constexpr std::size_t kLongest = 48;
  return name.size() <= kLongest && name.find('-') != std::string_view::npos &&
         name.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

inline bool is_layer_of(std::string_view name, std::uint32_t uid) {
  return is_layer_name(name) && name.starts_with(std::to_string(uid) + "-");
}

/// The name of the part for an image's digest, or else its name, or for a folder's real path. The hash is
/// FNV-1a, which is part of the stored format.
inline std::string part_for(std::string_view kind, std::string_view name) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100'0000'01b3;
  return std::string(kind) + "-" + std::to_string(hash);
}

}  // namespace pinfold::layout
