// The tar format, in which folders travel. It is written as POSIX pax, and read as that or as GNU's form.
//
// An archive library would put decompressors into init, which starts for every command, and into the Docker
// broker, which is as good as root. It would also be a dependency of every program that links the client
// library.
#pragma once

#include <cstdint>
#include <ctime>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace pinfold::base {

inline constexpr std::size_t kTarBlock = 512;
/// How many parts an entry's name may have.
inline constexpr std::size_t kMaxTarDepth = 256;

struct TarEntry {
  enum class Kind : std::uint8_t { kFile, kFolder, kSymlink, kHardLink, kLast = kHardLink };

  Kind kind = Kind::kFile;
  /// It is relative, and has no part that is empty, "." or "..". It is empty for the top folder itself.
  std::string name;
  /// What a symbolic link holds, or the name of the earlier entry that a hard link is to.
  std::string target;
  /// The permission bits, and a folder's sticky bit. It never has a set-id bit.
  std::uint32_t mode = 0;
  /// Only a file has content.
  std::uint64_t size = 0;
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;
};

/// The blocks that come before an entry's content.
std::string tar_header(const TarEntry& entry);
/// The zeros that come after content of this size.
std::string tar_padding(std::uint64_t size);
std::string tar_end();

/// Takes an archive piece by piece, in bounded memory. It trusts none of it, and throws at the first fault.
class TarReader {
 public:
  using OnEntry = std::function<void(const TarEntry&)>;
  using OnContent = std::function<void(std::string_view)>;

  /// A file's content follows its entry, in any number of pieces that are not empty.
  void add(std::string_view bytes, const OnEntry& on_entry, const OnContent& on_content);
  /// Throws unless the archive's end has come.
  void finish() const;

 private:
  void take_header(const std::string& block, const OnEntry& on_entry);
  void take_extension(std::string_view text);
  TarEntry entry_in(std::string_view block, std::uint64_t size);

  /// What has come of the next header, or of the extension that is being read.
  std::string pending_;
  /// That extension's type, or 0 if a header is next.
  char extension_ = 0;
  std::size_t wanted_ = kTarBlock;
  /// What extensions have said about the next entry, by pax's keywords.
  std::map<std::string, std::string, std::less<>> overrides_;
  /// How many bytes have come since the last entry, apart from its content.
  std::uint64_t overhead_ = 0;
  std::uint64_t content_left_ = 0;
  std::size_t padding_left_ = 0;
  bool ended_ = false;
};

}  // namespace pinfold::base
