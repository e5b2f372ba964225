#include "isolation/changes/git_index.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "isolation/changes/encoding.hpp"
#include "isolation/changes/hash.hpp"
#include "isolation/changes/node.hpp"
#include "isolation/guard/git_index.hpp"

namespace pinfold::changes {
namespace {

constexpr std::uint64_t kLargestGitIndex = 256 << 20;
constexpr std::size_t kGitHeaderBytes = 12;

class GitIndexFile {
 public:
  GitIndexFile(int file, std::uint64_t size, std::size_t id_bytes, const std::string& path)
      : file_(file), end_(size - id_bytes), id_bytes_(id_bytes), path_(path) {}

  std::string meaning() && {
    const std::uint64_t extensions = add_entries();
    return extensions != 0 && add_extensions(extensions) && has_right_checksum() ? hash_.finish() : "";
  }

 private:
  /// Returns where they end, or 0.
  std::uint64_t add_entries() {
    // In version 4 a short entry can stand for a long name, so the names have a bound of their own.
    constexpr std::uint64_t kMostGrowth = 8;
    constexpr std::size_t kReadAhead = 1 << 20;
    std::uint64_t hashed = 0;
    const auto add = [&](std::string_view mode, std::string_view id_and_flags, std::string_view name) {
      Encoder length;
      length(name.size());
      for (const std::string_view part : {mode, id_and_flags, std::string_view(length.bytes()), name})
        hash_.update(part);
      return (hashed += name.size()) <= kMostGrowth * end_;
    };
    hash_.update(read_at(file_, kGitHeaderBytes - 4, 4, path_));  // The number of entries.
    std::size_t budget = (2 * end_) + kReadAhead;
    const guard::IndexFolders found =
        guard::read_index(file_, {.id_bytes = id_bytes_, .on_entry = add}, budget);
    return found.whole ? found.entries_end : 0;
  }

  bool add_extensions(std::uint64_t at) {
    constexpr int kMostExtensions = 32;
    constexpr std::size_t kHeadBytes = 8;
    for (int count = 0; count < kMostExtensions && at + kHeadBytes <= end_; ++count) {
      const std::string head = read_at(file_, at, kHeadBytes, path_);
      if (head.size() != kHeadBytes) return false;
      const std::uint64_t next = at + kHeadBytes + guard::big_endian(std::string_view(head).substr(4));
      if (next > end_) return false;
      // REUC is optional too, but nothing else remembers the conflicts that have been resolved.
      const bool is_cache = head[0] >= 'A' && head[0] <= 'Z' && !head.starts_with("REUC");
      if (!is_cache) read_range(at, next, [&](std::string_view bytes) { hash_.update(bytes); });
      at = next;
    }
    return at == end_;
  }

  [[nodiscard]] bool has_right_checksum() const {
    const std::string stored = read_at(file_, end_, id_bytes_, path_);
    if (stored == std::string(id_bytes_, '\0')) return true;  // As with index.skipHash.
    if (id_bytes_ == SHA256_DIGEST_LENGTH) {
      Sha256 sum;
      read_range(0, end_, [&](std::string_view bytes) { sum.update(bytes); });
      return sum.finish() == stored;
    }
    SHA_CTX context{};
    SHA1_Init(&context);
    read_range(0, end_, [&](std::string_view bytes) { SHA1_Update(&context, bytes.data(), bytes.size()); });
    std::string sum(SHA_DIGEST_LENGTH, '\0');
    SHA1_Final(reinterpret_cast<unsigned char*>(sum.data()), &context);
    return sum == stored;
  }

  void read_range(std::uint64_t at, std::uint64_t end, const auto& take) const {
    constexpr std::uint64_t kPieceBytes = 64 << 10;
    for (; at < end; at += kPieceBytes) take(read_at(file_, at, std::min(kPieceBytes, end - at), path_));
  }

  int file_;
  /// Where the checksum starts.
  std::uint64_t end_;
  std::size_t id_bytes_;
  const std::string& path_;
  Sha256 hash_;
};

}  // namespace

bool is_git_index(const Spot& spot) {
  struct stat status{};
  return spot.path.ends_with("/index") && ::fstatat(spot.folder, "HEAD", &status, AT_SYMLINK_NOFOLLOW) == 0;
}

std::string meaning_of_git_index(int file, std::uint64_t size, const std::string& path) {
  const std::string header = read_at(file, 0, kGitHeaderBytes, path);
  if (size > kLargestGitIndex || header.size() != kGitHeaderBytes || !header.starts_with("DIRC")) return "";
  const std::uint32_t version = guard::big_endian(std::string_view(header).substr(4, 4));
  if (version < 2 || version > 4) return "";
  // The file does not say how long its ids are, so it must make sense with just one of the lengths.
  const auto with = [&](std::size_t id_bytes) {
    return size < kGitHeaderBytes + id_bytes ? "" : GitIndexFile(file, size, id_bytes, path).meaning();
  };
  const std::string sha1 = with(SHA_DIGEST_LENGTH);
  const std::string sha256 = with(SHA256_DIGEST_LENGTH);
  return sha1.empty() || sha256.empty() ? sha1 + sha256 : "";
}

}  // namespace pinfold::changes
