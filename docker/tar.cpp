#include "docker/tar.hpp"

#include <charconv>
#include <numeric>

namespace pinfold::docker {
namespace {

constexpr std::size_t kBlock = 512;

struct Field {
  std::size_t offset;
  std::size_t size;
};
constexpr Field kMode{100, 8};
constexpr Field kUid{108, 8};
constexpr Field kGid{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kLink{157, 100};
constexpr std::size_t kType = 156;
constexpr std::size_t kMagic = 257;

std::size_t padded(std::size_t size) { return (size + kBlock - 1) / kBlock * kBlock; }

void put_octal(std::string& header, Field field, std::size_t value) {
  header[field.offset + field.size - 1] = '\0';
  for (std::size_t digit = field.size - 1; digit-- > 0; value /= 8)
    header[field.offset + digit] = static_cast<char>('0' + (value % 8));
}

}  // namespace

ArchiveEntry first_entry_in(std::string_view archive) {
  while (archive.size() >= kBlock) {
    const std::string_view digits = archive.substr(kSize.offset, kSize.size);
    std::size_t size = 0;
    std::from_chars(digits.begin(), digits.end(), size, 8);
    const char type = archive[kType];
    const std::string_view link = archive.substr(kLink.offset, kLink.size);
    if (type == '2') return {.link = std::string(link.substr(0, link.find('\0')))};
    archive.remove_prefix(kBlock);
    if (type == '0') return {.content = std::string(archive.substr(0, size))};
    if (type != 'x') break;  // Extended attributes come before their file.
    archive.remove_prefix(std::min(padded(size), archive.size()));
  }
  return {};
}

std::string make_archive(const std::map<std::string, std::string>& files) {
  std::string archive;
  for (const auto& [name, content] : files) {
    std::string header = name;
    header.resize(kBlock);
    put_octal(header, kMode, 0644);
    for (const Field zero : {kUid, kGid, kTime}) put_octal(header, zero, 0);
    put_octal(header, kSize, content.size());
    header[kType] = '0';
    header.replace(kMagic, 5, "ustar").replace(kMagic + 6, 2, "00");
    header.replace(kChecksum.offset, kChecksum.size, kChecksum.size, ' ');
    const auto add = [](std::size_t sum, char byte) { return sum + static_cast<unsigned char>(byte); };
    put_octal(header, kChecksum, std::accumulate(header.begin(), header.end(), std::size_t{0}, add));
    archive.append(header).append(content);
    archive.resize(padded(archive.size()));
  }
  return archive.append(2 * kBlock, '\0');
}

}  // namespace pinfold::docker
