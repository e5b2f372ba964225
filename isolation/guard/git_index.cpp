#include "isolation/guard/git_index.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace pinfold::guard {
namespace {

constexpr std::uint32_t kSubmoduleMode = 0160000;
constexpr std::uint32_t kExtendedFlag = 0x4000;
/// These bits of an entry's flags hold the length of its name. If all are set, the name is that long or
/// longer.
constexpr std::uint32_t kNameLength = 0xFFF;
constexpr std::size_t kModeOffset = 24;
constexpr std::size_t kStatBytes = 40;
constexpr std::size_t kMaxNameBytes = 16 << 10;
constexpr std::size_t kMaxFolders = 16'384;

/// It reads in constant memory, as an index may be of any size. Each step returns false if the file ends or
/// makes no sense.
class IndexReader {
 public:
  IndexReader(int file, const IndexOptions& options, std::size_t& budget)
      : file_(file), options_(options), budget_(budget) {}

  IndexFolders read() && {
    const std::string_view header = peek(12);
    // Git does not take anything else for an index.
    if (header.size() < 12 || !header.starts_with("DIRC")) return {.whole = budget_ > 0};
    version_ = big_endian(header.substr(4, 4));
    std::uint32_t entries = big_endian(header.substr(8, 4));
    start_ += header.size();
    for (; entries > 0 && found_.whole; --entries) found_.whole = read_entry();
    found_.entries_end = offset_ + start_;
    while (found_.whole && read_extension()) {
    }
    found_.whole = found_.whole && budget_ > 0;
    return std::move(found_);
  }

 private:
  /// The next `count` bytes, or as many as there are.
  std::string_view peek(std::size_t count) {
    constexpr std::size_t kReadBytes = 128 << 10;
    if (start_ + count > buffer_.size() && !at_end_) {
      offset_ += start_;
      start_ = 0;
      buffer_.resize(std::min(kReadBytes, budget_));
      const ssize_t got = ::pread(file_, buffer_.data(), buffer_.size(), static_cast<off_t>(offset_));
      at_end_ = got < static_cast<ssize_t>(kReadBytes);
      buffer_.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
      budget_ -= buffer_.size();
    }
    return std::string_view(buffer_).substr(std::min(start_, buffer_.size()), count);
  }

  bool read_entry() {
    const std::string_view entry = peek(kMaxNameBytes);
    std::size_t at = kStatBytes + options_.id_bytes + 2;
    if (entry.size() < at + 3) return false;
    const std::uint32_t flags = big_endian(entry.substr(at - 2, 2));
    if ((flags & kExtendedFlag) != 0) at += 2;
    const std::string_view id_and_flags = entry.substr(kStatBytes, at - kStatBytes);
    std::size_t kept = 0;
    if (version_ == 4 && !read_kept(entry, at, kept)) return false;

    // Git believes the length in the flags, even where the name holds a NUL before that.
    const std::size_t length = flags & kNameLength;
    if (length < kept && length != kNameLength) return false;
    const std::size_t end = length == kNameLength ? entry.find('\0', at) : at + length - kept;
    if (end >= entry.size() || entry[end] != '\0' || kept + end - at > kMaxNameBytes) return false;
    name_.resize(kept);
    name_.append(entry.substr(at, end - at));
    start_ += version_ == 4 ? end + 1 : (end + 8) & ~std::size_t{7};
    const std::string_view mode = entry.substr(kModeOffset, 4);
    return options_.on_entry ? options_.on_entry(mode, id_and_flags, name_) : note(big_endian(mode) & S_IFMT);
  }

  /// In version 4 a name says how many bytes it takes off the end of the one before.
  bool read_kept(std::string_view entry, std::size_t& at, std::size_t& kept) const {
    for (std::size_t dropped = 0; at < entry.size() && dropped <= name_.size();
         dropped = (dropped + 1) << 7) {
      const auto byte = static_cast<std::uint8_t>(entry[at++]);
      dropped += byte & 0x7FU;
      kept = name_.size() - dropped;
      if (byte < 0x80) return dropped <= name_.size();
    }
    return false;
  }

  bool note(std::uint32_t type) {
    const bool submodule = type == kSubmoduleMode || options_.every_entry;
    if (!submodule && type != S_IFDIR) return true;
    found_.renames_shared = found_.renames_shared || name_.empty();
    if (!name_.empty())
      (submodule ? found_.submodules : found_.sparse).push_back(name_.substr(0, name_.find('\0')));
    return found_.submodules.size() + found_.sparse.size() < kMaxFolders;
  }

  bool read_extension() {
    const std::string_view header = peek(8 + options_.id_bytes);
    if (header.size() < 8 + options_.id_bytes) return false;
    if (header.starts_with("link")) {
      found_.shared = "sharedindex.";
      constexpr std::string_view kDigits = "0123456789abcdef";
      for (const char byte : header.substr(8))
        found_.shared.append({kDigits[static_cast<std::uint8_t>(byte) >> 4], kDigits[byte & 15]});
    }
    start_ += 8 + std::size_t{big_endian(header.substr(4, 4))};
    return true;
  }

  int file_;
  const IndexOptions& options_;
  std::size_t& budget_;
  std::string buffer_;
  /// Of the buffer in the file, and of the next byte in the buffer.
  std::size_t offset_ = 0;
  std::size_t start_ = 0;
  bool at_end_ = false;
  std::uint32_t version_ = 0;
  std::string name_;
  IndexFolders found_;
};

}  // namespace

std::uint32_t big_endian(std::string_view bytes) {
  std::uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<std::uint8_t>(byte);
  return number;
}

IndexFolders read_index(int file, const IndexOptions& options, std::size_t& budget) {
  return IndexReader(file, options, budget).read();
}

}  // namespace pinfold::guard
