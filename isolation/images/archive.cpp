#include "isolation/images/archive.hpp"

#include <endian.h>
#include <poll.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "isolation/images/tar.hpp"

namespace pinfold::images {
namespace {

constexpr int kLongestPauseMs = 600'000;
constexpr std::size_t kMaxDocumentBytes = 4 << 20;
/// An image's archive has far fewer, and a root file system's are not needed.
constexpr std::size_t kMaxMembers = 50'000;
constexpr std::size_t kLongestMemberName = 512;

/// A gzip stream ends with the CRC and the size of its content, and libarchive checks neither.
class GzipCheck {
 public:
  void add_input(std::string_view bytes) {
    last_.append(bytes.substr(bytes.size() - std::min(bytes.size(), kTrailerBytes)));
    last_.erase(0, last_.size() - kTrailerBytes);
  }

  void add_output(std::string_view bytes) {
    crc_ = ::crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    size_ += static_cast<std::uint32_t>(bytes.size());
  }

  /// If the size differs too, the input may be several streams, each with an end of its own.
  [[nodiscard]] bool fails() const {
    std::array<std::uint32_t, 2> stated{};
    std::memcpy(stated.data(), last_.data(), kTrailerBytes);
    return le32toh(stated[1]) == size_ && le32toh(stated[0]) != crc_;
  }

 private:
  static constexpr std::size_t kTrailerBytes = 8;

  std::string last_ = std::string(kTrailerBytes, '\0');
  uLong crc_ = 0;
  std::uint32_t size_ = 0;
};

std::string_view receive_piece(int socket, std::string& buffer) {
  ssize_t count = 0;
  do {
    if (!await_input(socket, kLongestPauseMs)) refuse("the client sent nothing for ten minutes");
    count = ::read(socket, buffer.data(), buffer.size());
  } while (count < 0 && errno == EAGAIN);
  pollfd state{socket, 0, 0};
  // A client that dies also seems to end its input, and what it sent must not pass for the whole.
  if (count < 0 || (count == 0 && ::poll(&state, 1, 0) > 0))
    refuse("the client closed the stream before the reply");
  return {buffer.data(), static_cast<std::size_t>(count)};
}

std::string member_name(const std::filesystem::path& path) {
  return ("/" / path).lexically_normal().relative_path();
}

}  // namespace

void Spool::append(std::string_view bytes, Allowance& allowance) {
  allowance.take(bytes.size());
  base::write_all(file.get(), bytes, "the archive");
  size += bytes.size();
}

Spool receive_archive(int socket, Allowance allowance) {
  std::string buffer(std::size_t{256} << 10, '\0');
  GzipCheck gzip;
  const Source input = [&] {
    const std::string_view piece = receive_piece(socket, buffer);
    gzip.add_input(piece);
    return piece;
  };
  Reader reader(Reader::Kind::kCompressed, input, "the archive");
  if (!reader.next()) refuse("the archive is empty");
  Spool spool;
  for (std::string_view piece; !(piece = reader.read()).empty();) {
    if (reader.is_gzip()) gzip.add_output(piece);
    spool.append(piece, allowance);
  }
  for (std::string_view rest; !(rest = input()).empty();) allowance.take(rest.size());
  if (reader.is_gzip() && gzip.fails()) refuse("the archive is damaged: its gzip checksum is wrong");
  return spool;
}

Members::Members(const Spool& spool) : file_(spool.file.get()) {
  Reader reader(file_, "the archive");
  std::set<std::string> tops;
  while (const std::optional<Entry> entry = reader.next()) {
    if (entry->path.size() > kLongestMemberName || entry->target.size() > kLongestMemberName) continue;
    const std::string name = member_name(entry->path);
    if (!name.empty() && tops.size() < 2) tops.insert(name.substr(0, name.find('/')));
    if (files_.size() + links_.size() >= kMaxMembers) continue;
    if (entry->is_hard_link) {
      links_[name] = member_name(entry->target);
    } else if (S_ISLNK(entry->attributes.mode)) {
      links_[name] = member_name(std::filesystem::path(name).parent_path() / entry->target);
    } else if (S_ISREG(entry->attributes.mode)) {
      files_[name] = {reader.position(), entry->size};
    }
  }
  // Without its closing block, a root file system that was cut between two files would seem whole.
  if (reader.header_position() + kTarBlockBytes > spool.size) refuse("the archive is cut short");
  if (reader.header_position() == 0) refuse("the archive is empty");
  if (tops.size() == 1 && files_.contains(*tops.begin() + "/oci-layout")) prefix_ = *tops.begin() + "/";
}

std::optional<Range> Members::find(const std::string& name) const {
  constexpr int kMostLinks = 8;
  std::string path = prefix_ + member_name(name);
  for (int links = 0; links < kMostLinks && links_.contains(path); ++links) path = links_.at(path);
  const auto found = files_.find(path);
  return found != files_.end() ? std::optional(found->second) : std::nullopt;
}

std::string Members::read(const Range& range) const {
  if (range.size > kMaxDocumentBytes) refuse("a manifest or a configuration in the archive is over 4 MiB");
  const Source source = read_range(file_, range.offset, range.size);
  std::string text;
  while (text.size() < range.size) text += source();
  return text;
}

}  // namespace pinfold::images
