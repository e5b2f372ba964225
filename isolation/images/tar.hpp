// Reads and writes tar archives with libarchive. Nothing here makes a file.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct archive;

namespace pinfold::images {

/// What a file or a folder has beside its name and content.
struct Attributes {
  /// With its type.
  mode_t mode = S_IFDIR | 0755;
  std::uint64_t uid = 0;
  std::uint64_t gid = 0;
  timespec modified{};
  /// Only those for which `is_kept_attribute` holds.
  std::vector<std::pair<std::string, std::string>> extended{};
};

/// Capabilities give nothing in a sandbox, labels are the host's, and overlay's marks would be obeyed.
bool is_kept_attribute(std::string_view name);

inline constexpr std::size_t kTarBlockBytes = 512;

/// Some bytes of a file.
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// Where a file of that size has data. The last is empty, and at its end.
std::vector<Range> data_ranges(int file, std::uint64_t size);

struct Entry {
  std::string path;
  Attributes attributes;
  std::uint64_t size = 0;
  /// Of a symbolic link, or of a hard one.
  std::string target{};
  bool is_hard_link = false;
  /// Where a sparse file has data. Empty for any other.
  std::vector<Range> data{};

  [[nodiscard]] std::uint64_t stored_bytes() const;
};

/// Returns the next bytes, which last until the next call, or none at the end.
using Source = std::function<std::string_view()>;

/// Reads `size` bytes of a file from `offset` on.
Source read_range(int file, std::uint64_t offset, std::uint64_t size);

class Reader {
 public:
  enum class Kind : std::uint8_t {
    kTar,
    /// Its one entry is the input, with any compression undone.
    kCompressed
  };

  /// `name` is for errors.
  Reader(Kind kind, Source source, std::string name);
  /// A tar archive in a file, in which content that is not read is skipped.
  Reader(int file, std::string name);

  std::optional<Entry> next();
  /// The next bytes of the present entry, or none at its end.
  std::string_view read(std::uint64_t* offset = nullptr);
  /// How far the archive has been read; after `next`, where the entry's content starts.
  [[nodiscard]] std::uint64_t position() const;
  /// Where the last header was looked for.
  [[nodiscard]] std::uint64_t header_position() const;
  [[nodiscard]] bool is_compressed() const;
  [[nodiscard]] bool is_gzip() const;

 private:
  void check(int result);

  Source source_;
  std::string name_;
  /// It cannot be thrown through libarchive.
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

class Writer {
 public:
  explicit Writer(std::function<void(std::string_view)> sink);

  /// A regular file's content is read from `file`.
  void add(Entry entry, int file = -1);
  void finish();

 private:
  void add_header(const Entry& entry);
  void check(long result);

  std::function<void(std::string_view)> sink_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace pinfold::images
