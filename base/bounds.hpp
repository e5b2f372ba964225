// What a sandbox can be built with at all, whatever the policy. The supervisor and the launcher both check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pinfold::base {

template <class T>
struct Range {
  T least;
  T most;

  [[nodiscard]] constexpr bool holds(T value) const { return value >= least && value <= most; }
};

/// The kernel's smallest quota is 1 ms in a period of 100 ms.
inline constexpr Range<double> kCpus{0.01, 65536};
/// Less memory than this cannot hold init and a shell.
inline constexpr Range<std::uint64_t> kMemoryBytes{4 << 20, std::uint64_t{1} << 53};
inline constexpr Range<std::uint64_t> kPids{1, 4'000'000};
/// At least a page, as tmpfs takes a size of 0 to mean no limit.
inline constexpr Range<std::uint64_t> kScratchBytes{4096, std::uint64_t{1} << 53};
inline constexpr Range<std::uint64_t> kFileBytes{4096, std::uint64_t{1} << 53};
inline constexpr Range<std::uint64_t> kDiskBytes{1 << 20, std::uint64_t{1} << 53};
inline constexpr std::size_t kMaxReadOnlyPaths = 64;
inline constexpr std::size_t kMaxWritablePaths = 16;
inline constexpr std::size_t kMaxCredentialFiles = 256;
inline constexpr std::size_t kMaxGitIgnoreBytes = 256 << 10;

/// Such a name is safe both in a URL's path and under a folder.
constexpr bool is_image_name(std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:@/";
  return !name.empty() && name.size() <= 255 && name.find_first_not_of(kAllowed) == std::string_view::npos &&
         name.find_first_of("./") != 0 && name.find("/.") == std::string_view::npos &&
         name.find("//") == std::string_view::npos && !name.ends_with('/');
}

/// Whether it is a folder straight below /home, with a name that an account could have.
constexpr bool is_second_home(std::string_view path) {
  constexpr std::string_view kStart = "/home/";
  constexpr std::size_t kLongestName = 32;
  return path.starts_with(kStart) && path.size() > kStart.size() &&
         path.size() <= kStart.size() + kLongestName &&
         path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-", kStart.size()) ==
             std::string_view::npos;
}

}  // namespace pinfold::base
