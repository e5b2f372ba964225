// What the stores of images are on disk. They are in the state folder's layers/images/, whose format is that
// of layers/. Each caller has one, named by their uid, and "shared" is for all. Every daemon that has the
// state folder uses them. A store holds:
//
//   layers/HASH/files/   One layer, as an overlay's lower folder. It has whiteouts, and no other mark. HASH
//                        covers the layer's digest and all that is below it.
//   layers/HASH/bytes    A link whose target is the layer's size.
//   images/HEX/record    One image, by its digest. The first line lists its layers, the oldest first, with
//                        spaces between. The second is a `base::StoredImage` in JSON.
//   names/NAME           A link whose target is HEX, with each "/" in NAME written as "+". There is one for
//                        each of an image's verified digests too.
//   drafts/              What is being made or removed, by whoever holds the lock on the store.
//   busy                 That holder is at work, or was killed.
//
// An image is in use while its record has a read lock or a second link. A call holds such a lock, and each of
// a lasting sandbox's layers has such a link, which therefore outlasts the daemon and goes with the layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "base/stored_image.hpp"

namespace pinfold::layout {

inline constexpr const char* kSharedStore = "shared";
inline constexpr const char* kImageLayers = "layers";
inline constexpr const char* kImageRecords = "images";
inline constexpr const char* kImageNames = "names";
/// The link to an image's record in a sandbox's layer.
inline constexpr const char* kImagePin = "image";
inline constexpr std::size_t kMaxImageLayers = 200;
inline constexpr std::size_t kMaxImageRecordBytes = 1 << 20;

inline std::string image_folder(std::string_view digest) {
  return std::string(kImageRecords) + "/" + std::string(digest.substr(digest.find(':') + 1));
}

inline std::string record_path(std::string_view digest) { return image_folder(digest) + "/record"; }

inline std::string name_path(std::string name) {
  std::ranges::replace(name, '/', '+');
  return std::string(kImageNames) + "/" + name;
}

/// The link by which a request's name is looked up. Beside a digest, the rest of a name does not count.
inline std::string lookup_path(std::string_view name) {
  const std::string_view digest = base::digest_in(name);
  return name_path(digest.empty() ? base::with_tag(name) : std::string(digest));
}

}  // namespace pinfold::layout
