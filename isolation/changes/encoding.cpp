#include "isolation/changes/encoding.hpp"

#include <bit>
#include <cstring>

#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

static_assert(std::endian::native == std::endian::little, "lengths are stored as they are in memory");

constexpr std::string_view kFormatVersion = "1\n";
constexpr std::size_t kChecksumBytes = 8;
constexpr std::size_t kFrameHeadBytes = sizeof(std::uint64_t) + kChecksumBytes;
constexpr unsigned kMoreDigits = 0x80;

std::string checksum_of(std::string_view record) { return sha256_of(record).substr(0, kChecksumBytes); }

}  // namespace

void Encoder::put_number(std::uint64_t number) {
  for (; number >= kMoreDigits; number >>= 7) bytes_.push_back(static_cast<char>(number | kMoreDigits));
  bytes_.push_back(static_cast<char>(number));
}

void Encoder::put(const std::string& text) {
  put_number(text.size());
  bytes_.append(text);
}

std::uint64_t Decoder::take_number() {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes_.empty(); shift += 7) {
    const auto digit = static_cast<unsigned char>(bytes_.front());
    bytes_.remove_prefix(1);
    number |= std::uint64_t{digit & ~kMoreDigits} << shift;
    if (digit < kMoreDigits) return number;
  }
  throw Unreadable();
}

void Decoder::take(std::string& text) {
  const std::uint64_t size = take_number();
  if (size > bytes_.size()) throw Unreadable();
  text = bytes_.substr(0, size);
  bytes_.remove_prefix(size);
}

std::string first_line(std::string_view kind) {
  return std::string("pinfold ").append(kind).append(" ").append(kFormatVersion);
}

void take_first_line(std::string_view& bytes, std::string_view kind) {
  const std::string line = first_line(kind);
  const std::size_t version = line.size() - kFormatVersion.size();
  if (!bytes.starts_with(line))
    throw Unreadable(bytes.size() >= line.size() && bytes.starts_with(line.substr(0, version)));
  bytes.remove_prefix(line.size());
}

std::string frame(std::string_view record) {
  const std::uint64_t size = record.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size)
      .append(checksum_of(record))
      .append(record);
}

std::optional<std::string_view> take_frame(std::string_view& bytes) {
  std::uint64_t size = 0;
  if (bytes.size() < kFrameHeadBytes) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size > bytes.size() - kFrameHeadBytes) return std::nullopt;
  const std::string_view record = bytes.substr(kFrameHeadBytes, size);
  if (bytes.substr(sizeof size, kChecksumBytes) != checksum_of(record)) {
    // After a power cut, some file systems show zeros in place of the last bytes that were written.
    if (bytes.find_first_not_of('\0', kFrameHeadBytes + size - 1) == std::string_view::npos)
      return std::nullopt;
    throw Unreadable();
  }
  bytes.remove_prefix(kFrameHeadBytes + size);
  return record;
}

Decoder first_record(std::string_view& bytes, std::string_view kind) {
  take_first_line(bytes, kind);
  const auto record = take_frame(bytes);
  if (!record) throw Unreadable();
  return Decoder(*record);
}

}  // namespace pinfold::changes
