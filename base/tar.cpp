#include "base/tar.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"

namespace pinfold::base {
namespace {

struct Field {
  std::size_t offset;
  std::size_t size;

  [[nodiscard]] std::string_view in(std::string_view block) const { return block.substr(offset, size); }
  /// The largest number that it holds as octal digits.
  [[nodiscard]] constexpr std::uint64_t most() const { return (std::uint64_t{1} << (3 * (size - 1))) - 1; }
};
constexpr Field kName{0, 100};
constexpr Field kMode{100, 8};
constexpr Field kUid{108, 8};
constexpr Field kGid{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr std::size_t kType = 156;
constexpr Field kTarget{157, 100};
constexpr Field kMagic{257, 8};
constexpr Field kPrefix{345, 155};

constexpr std::string_view kPosixMagic{
    "ustar\0"
    "00",
    kMagic.size};
/// In the order of `TarEntry::Kind`.
constexpr std::string_view kTypes = "0521";
constexpr char kPax = 'x';
constexpr char kGlobalPax = 'g';
constexpr char kGnuName = 'L';
constexpr char kGnuTarget = 'K';

constexpr std::uint32_t kSecond = 1'000'000'000;
constexpr std::size_t kFractionDigits = 9;
/// For all the headers of one entry, and again for the zeros at the end.
constexpr std::uint64_t kMaxOverhead = 256 << 10;

[[noreturn]] void refuse(const std::string& why) { throw Failure(Cause::kInvalid, "the archive " + why); }

void require(bool condition) {
  if (!condition) refuse("is not a well-formed tar");
}

std::size_t padding_after(std::uint64_t size) { return (kTarBlock - (size % kTarBlock)) % kTarBlock; }

std::uint64_t checksum_of(std::string_view block) {
  std::uint64_t sum = kChecksum.size * ' ';
  for (const char byte : block) sum += static_cast<unsigned char>(byte);
  for (const char byte : kChecksum.in(block)) sum -= static_cast<unsigned char>(byte);
  return sum;
}

void put_octal(std::string& block, Field field, std::uint64_t value) {
  for (std::size_t digit = field.size - 1; digit-- > 0; value /= 8)
    block[field.offset + digit] = static_cast<char>('0' + (value % 8));
}

/// What does not fit is cut, as a pax record has the whole of it.
std::string block_for(char type, std::string_view name, const TarEntry& entry) {
  std::string block(kTarBlock, '\0');
  name.copy(&block[kName.offset], kName.size);
  entry.target.copy(&block[kTarget.offset], kTarget.size);
  kPosixMagic.copy(&block[kMagic.offset], kMagic.size);
  block[kType] = type;
  put_octal(block, kMode, entry.mode);
  for (const Field owner : {kUid, kGid}) put_octal(block, owner, 0);
  put_octal(block, kSize, entry.size <= kSize.most() ? entry.size : 0);
  put_octal(block, kTime, std::min<std::uint64_t>(std::max<std::int64_t>(entry.seconds, 0), kTime.most()));
  put_octal(block, kChecksum, checksum_of(block));
  return block;
}

/// It starts with its own length, digits included.
std::string pax_record(const std::string& keyword, const std::string& value) {
  const std::string rest = " " + keyword + "=" + value + "\n";
  const std::size_t digits = std::to_string(rest.size() + std::to_string(rest.size()).size()).size();
  return std::to_string(rest.size() + digits) + rest;
}

/// Before 1970 the fraction counts backwards too.
std::string time_text(const TarEntry& entry) {
  if (entry.nanoseconds == 0) return std::to_string(entry.seconds);
  const bool early = entry.seconds < 0;
  const std::string whole =
      early ? "-" + std::to_string(-(entry.seconds + 1)) : std::to_string(entry.seconds);
  const std::uint32_t fraction = early ? kSecond - entry.nanoseconds : entry.nanoseconds;
  return whole + "." + std::to_string(kSecond + fraction).substr(1);
}

/// Digits alone, with no sign.
std::int64_t number_in(std::string_view digits, int radix) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, radix);
  require(error == std::errc{} && end == digits.end() && !digits.starts_with('-'));
  return number;
}

void read_time(std::string_view text, TarEntry& entry) {
  const bool early = text.starts_with('-');
  text.remove_prefix(early ? 1 : 0);
  const std::size_t point = text.find('.');
  std::string fraction(point == std::string_view::npos ? "" : text.substr(point + 1));
  fraction.resize(kFractionDigits, '0');
  entry.seconds = number_in(text.substr(0, point), 10);
  entry.nanoseconds = static_cast<std::uint32_t>(number_in(fraction, 10));
  if (!early) return;
  entry.seconds = -entry.seconds - (entry.nanoseconds > 0 ? 1 : 0);
  entry.nanoseconds = (kSecond - entry.nanoseconds) % kSecond;
}

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

/// It is in octal, or if its first bit is set, in GNU's base 256.
std::int64_t number_in_field(std::string_view field) {
  constexpr unsigned char kBinary = 0x80;
  if ((static_cast<unsigned char>(field[0]) & kBinary) != 0) {
    std::uint64_t bits = field[0] == '\xFF' ? UINT64_MAX : 0;
    for (const char byte : field.substr(1)) bits = (bits << CHAR_BIT) | static_cast<unsigned char>(byte);
    return static_cast<std::int64_t>(bits);
  }
  field = up_to_nul(field);
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  return field.empty() ? 0 : number_in(field.substr(0, field.find(' ')), 8);
}

void check_length(std::string_view text) {
  require(text.find('\0') == std::string_view::npos);
  if (text.size() >= PATH_MAX)
    refuse("has a name or a link of over " + std::to_string(PATH_MAX - 1) + " bytes");
}

std::string safe_name(std::string_view name) {
  check_length(name);
  std::vector<std::string> parts = split(name, '/');
  std::erase(parts, ".");
  if (name.starts_with('/') || std::ranges::count(parts, "..") > 0)
    refuse("names " + printable(name) + ", which leads out of its folder");
  if (parts.size() > kMaxTarDepth) refuse("is more than " + std::to_string(kMaxTarDepth) + " folders deep");
  std::string normal;
  for (const std::string& part : parts) normal.append(normal.empty() ? "" : "/").append(part);
  return normal;
}

std::string_view take(std::string_view& bytes, std::uint64_t most) {
  const std::string_view taken = bytes.substr(0, most);
  bytes.remove_prefix(taken.size());
  return taken;
}

}  // namespace

std::string tar_header(const TarEntry& entry) {
  const std::string name = entry.name.empty() ? "." : entry.name;
  std::string records;
  if (name.size() > kName.size) records += pax_record("path", name);
  if (entry.target.size() > kTarget.size) records += pax_record("linkpath", entry.target);
  if (entry.size > kSize.most()) records += pax_record("size", std::to_string(entry.size));
  if (entry.nanoseconds != 0 || static_cast<std::uint64_t>(entry.seconds) > kTime.most())
    records += pax_record("mtime", time_text(entry));
  std::string header;
  if (!records.empty())
    header = block_for(kPax, "PaxHeader", {.size = records.size()}) + records + tar_padding(records.size());
  return header + block_for(kTypes[static_cast<std::size_t>(entry.kind)], name, entry);
}

std::string tar_padding(std::uint64_t size) { return std::string().append(padding_after(size), '\0'); }

std::string tar_end() { return std::string().append(2 * kTarBlock, '\0'); }

void TarReader::add(std::string_view bytes, const OnEntry& on_entry, const OnContent& on_content) {
  while (!bytes.empty()) {
    if (content_left_ > 0) {
      const std::string_view content = take(bytes, content_left_);
      content_left_ -= content.size();
      on_content(content);
    } else if (padding_left_ > 0) {
      padding_left_ -= take(bytes, padding_left_).size();
    } else if (ended_) {
      overhead_ += bytes.size();
      require(overhead_ <= kMaxOverhead && bytes.find_first_not_of('\0') == std::string_view::npos);
      return;
    } else if (pending_.append(take(bytes, wanted_ - pending_.size())).size() == wanted_) {
      const std::string whole = std::exchange(pending_, {});
      if (extension_ == 0) {
        take_header(whole, on_entry);
      } else {
        take_extension(whole);
      }
    }
  }
}

void TarReader::finish() const {
  if (!ended_) refuse("is cut short");
}

void TarReader::take_header(const std::string& block, const OnEntry& on_entry) {
  ended_ = block.find_first_not_of('\0') == std::string::npos;
  if (ended_) return;
  require(std::cmp_equal(number_in_field(kChecksum.in(block)), checksum_of(block)));
  const std::int64_t signed_size = number_in_field(kSize.in(block));
  require(signed_size >= 0);
  const auto size = static_cast<std::uint64_t>(signed_size);
  const char type = block[kType];
  if (type == kPax || type == kGlobalPax || type == kGnuName || type == kGnuTarget) {
    overhead_ += kTarBlock + size;
    if (overhead_ > kMaxOverhead) refuse("has an entry whose headers are too long");
    if (size == 0) return;
    extension_ = type;
    wanted_ = size;
    return;
  }
  const TarEntry entry = entry_in(block, size);
  overrides_.clear();
  overhead_ = 0;
  content_left_ = entry.size;
  padding_left_ = padding_after(entry.size);
  on_entry(entry);
}

void TarReader::take_extension(std::string_view text) {
  const char type = std::exchange(extension_, 0);
  padding_left_ = padding_after(std::exchange(wanted_, kTarBlock));
  if (type == kGnuName) overrides_["path"] = up_to_nul(text);
  if (type == kGnuTarget) overrides_["linkpath"] = up_to_nul(text);
  while (type == kPax && !text.empty()) {
    const std::size_t space = text.find(' ');
    const auto length = static_cast<std::size_t>(number_in(text.substr(0, space), 10));
    const std::string_view record = take(text, length);
    const std::size_t equals = record.find('=');
    require(record.size() == length && record.ends_with('\n') && space < equals && equals < length);
    const std::string keyword(record.substr(space + 1, equals - space - 1));
    if (keyword.starts_with("GNU.sparse")) refuse("has a file in sparse form: make it without that");
    overrides_[keyword] = record.substr(equals + 1, length - equals - 2);
  }
}

TarEntry TarReader::entry_in(std::string_view block, std::uint64_t size) {
  using enum TarEntry::Kind;
  std::string name(up_to_nul(kName.in(block)));
  if (const std::string_view prefix = up_to_nul(kPrefix.in(block));
      !prefix.empty() && kMagic.in(block) == kPosixMagic)
    name = std::string(prefix) + "/" + name;
  overrides_.emplace("path", name);
  overrides_.emplace("linkpath", up_to_nul(kTarget.in(block)));

  TarEntry entry{.name = safe_name(overrides_["path"])};
  const std::size_t kind = kTypes.find(block[kType] == '\0' ? '0' : block[kType]);
  if (kind == std::string_view::npos)
    refuse("has " + printable(entry.name) + ", which is not a file, a folder or a link");
  entry.kind = static_cast<TarEntry::Kind>(kind);
  require(entry.kind == kFolder || !entry.name.empty());
  const std::uint32_t kept_bits = entry.kind == kFolder ? ACCESSPERMS | S_ISVTX : ACCESSPERMS;
  entry.mode = static_cast<std::uint32_t>(number_in_field(kMode.in(block))) & kept_bits;
  entry.seconds = number_in_field(kTime.in(block));
  if (overrides_.contains("mtime")) read_time(overrides_["mtime"], entry);
  if (overrides_.contains("size")) size = static_cast<std::uint64_t>(number_in(overrides_["size"], 10));
  if (entry.kind == kFile) entry.size = size;
  if (entry.kind == kSymlink) check_length(entry.target = overrides_["linkpath"]);
  if (entry.kind == kHardLink) entry.target = safe_name(overrides_["linkpath"]);
  return entry;
}

}  // namespace pinfold::base
