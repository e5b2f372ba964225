// What is known about an image in the daemon's store, and how such images are named.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::base {

struct StoredImage {
  /// That of its configuration, as "sha256:HEX".
  std::string digest;
  /// Its ENV, as NAME=VALUE; its WORKDIR and its USER, which may be empty.
  std::vector<std::string> env;
  std::string workdir;
  std::string user;
  /// The ids that `user` has in the image.
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  /// A user's daemon with no subordinate ids unpacked it, so all its files are that user's.
  bool one_owner = false;
  bool has_workspace_files = false;
  /// Its links to folders with files, in whose place a sandbox has folders of its own.
  std::vector<std::string> covered_links;
  /// The digests of its layers' tar archives, the oldest first.
  std::vector<std::string> diff_ids;
  std::uint64_t bytes = 0;
  double added_unix = 0;
  /// Nothing runs these, but a harness may want to.
  std::vector<std::string> entrypoint;
  std::vector<std::string> cmd;
};

/// To which stores a profile's callers may add. Each value includes those before it.
enum class AddImages : std::uint8_t { kNone, kOwn, kShared, kLast = kShared };

inline constexpr std::string_view kDigestPrefix = "sha256:";

constexpr bool is_hex_hash(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

constexpr bool is_digest(std::string_view text) {
  return text.starts_with(kDigestPrefix) && is_hex_hash(text.substr(kDigestPrefix.size()));
}

/// The digest in "NAME@sha256:HEX" or "sha256:HEX". Empty if the name has none.
constexpr std::string_view digest_in(std::string_view name) {
  const std::size_t at = name.find('@');
  if (at != std::string_view::npos) return name.substr(at + 1);
  return name.starts_with(kDigestPrefix) ? name : "";
}

/// A name with neither a tag nor a digest means the tag "latest".
inline std::string with_tag(std::string_view name) {
  const bool has_one = name.find(':', name.rfind('/') + 1) != std::string_view::npos;
  return std::string(name) + (has_one ? "" : ":latest");
}

}  // namespace pinfold::base
