#include "isolation/changes/pack.hpp"

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "isolation/changes/encoding.hpp"
#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

constexpr std::string_view kPackKind = "change set";
/// Zeros take no space but are hashed, so this bounds the time that many sparse files can take.
constexpr std::uint64_t kMostZerosInSet = 64 * ContentHash::kMostHashedZeros;

struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// Returns the header, and its size in the file.
std::pair<Header, std::size_t> parse_header(int file, const std::string& name) {
  constexpr std::size_t kUsualBytes = 4 << 10;
  constexpr std::size_t kMostBytes = 1 << 20;
  for (std::size_t wanted = kUsualBytes;; wanted = kMostBytes) {
    const std::string bytes = read_at(file, 0, wanted, name);
    std::string_view rest = bytes;
    try {
      Header header;
      first_record(rest, kPackKind)(header);
      return {std::move(header), bytes.size() - rest.size()};
    } catch (const Unreadable&) {
      if (bytes.size() != kUsualBytes || wanted == kMostBytes) throw;
    }
  }
}

void read_pieces(int file, const Packed& packed, const Sink& sink, const std::string& name) {
  constexpr std::uint64_t kLongestPiece = 1 << 20;
  ContentHash hash;
  for (std::uint64_t at = packed.start; at < packed.end;) {
    Piece piece;
    const std::string head = read_at(file, at, sizeof piece, name);
    if (head.size() != sizeof piece) throw Unreadable();
    std::memcpy(&piece, head.data(), sizeof piece);
    if (piece.size > kLongestPiece || piece.offset > packed.version.size ||
        piece.size > packed.version.size - piece.offset)
      throw Unreadable();
    const std::string bytes = read_at(file, at + sizeof piece, piece.size, name);
    hash.add(piece.offset, bytes);
    sink(piece.offset, bytes);
    at += sizeof piece + piece.size;
  }
  if (hash.finish(packed.version.size) != packed.version.hash) throw Unreadable();
}

}  // namespace

std::string Header::shown(const std::string& path) const {
  return has_workspace && path.starts_with(first_below(workspace)) ? path.substr(workspace.size() + 1) : path;
}

std::string Header::absolute(const std::string& shown_path) const {
  std::string path = shown_path.starts_with('/') ? "" : workspace;
  for (const std::string& name : base::split(shown_path, '/')) {
    if (name != ".") path.append("/").append(name);
  }
  return path;
}

PackWriter::PackWriter(int file, const Header& header, std::uint64_t most_bytes)
    : file_(file), most_bytes_(most_bytes) {
  const std::string bytes = first_line(kPackKind) + frame_of(header);
  write_at(file_, 0, bytes, "the change set");
  end_ = bytes.size();
}

Packed PackWriter::add(const Source& source) {
  Packed packed{.start = end_, .end = end_};
  packed.version = source([&](std::uint64_t offset, std::string_view bytes) {
    const Piece piece{offset, bytes.size()};
    const std::string both = std::string(reinterpret_cast<const char*>(&piece), sizeof piece).append(bytes);
    if (packed.end - packed.start > most_bytes_) return;
    write_at(file_, packed.end, both, "the change set");
    packed.end += both.size();
    furthest_ = std::max(furthest_, packed.end);
  });
  const std::uint64_t length = packed.end - packed.start;
  const std::uint64_t size = packed.version.size;
  zeros_ += std::min(size - std::min(size, length), ContentHash::kMostHashedZeros);
  if (zeros_ > kMostZerosInSet) throw no_room("they hold too many large files that are nearly all zeros");
  const auto [stored, is_new] = stored_.try_emplace({packed.version.hash, size}, packed);
  if (is_new) end_ = packed.end;
  if (end_ > most_bytes_) {
    throw no_room("they are larger than the whole quota for change sets, which is " +
                  std::to_string(most_bytes_) + " bytes");
  }
  return {packed.version, stored->second.start, stored->second.end};
}

std::uint64_t PackWriter::finish() {
  if (furthest_ > end_) base::check(::ftruncate(file_, static_cast<off_t>(end_)), "write the change set");
  return end_;
}

Header read_header(int sets, const std::string& id) {
  return parse_header(base::open_at(sets, pack_name(id), O_RDONLY | O_NOFOLLOW).get(), id).first;
}

Source packed_content(int sets, const std::string& id, const Packed& packed) {
  return [sets, id, packed](const Sink& sink) {
    if (packed.version.hash.empty()) return packed.version;
    const base::Fd file(::openat(sets, pack_name(id).c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!file && errno == ENOENT) {
      throw base::Failure(base::Cause::kNotFound,
                          "this needs change set " + id + ", which has been dropped to make room");
    }
    try {
      read_pieces(base::check(file.get(), "open change set", id), packed, sink, id);
    } catch (const Unreadable&) {
      throw base::Failure(base::Cause::kHost, "the content of change set " + id + " is damaged. Discard it");
    }
    return packed.version;
  };
}

void free_content(int sets, const std::string& id) {
  const base::Fd file(::openat(sets, pack_name(id).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (!file) return;
  try {
    base::check(::ftruncate(file.get(), static_cast<off_t>(parse_header(file.get(), id).second)), "free", id);
  } catch (const Unreadable&) {
    ::unlinkat(sets, pack_name(id).c_str(), 0);
  }
}

base::Failure no_room(const std::string& reason) {
  return {base::Cause::kBusy,
          "the changes could not be stored: " + reason +
              ". Apply or discard staged change sets (see `pinfold changes list`), remove large files from "
              "the sandbox's view, or raise the quota"};
}

}  // namespace pinfold::changes
