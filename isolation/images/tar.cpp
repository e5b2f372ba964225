#include "isolation/images/tar.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {
namespace {

constexpr std::size_t kReadBytes = 256 << 10;

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

Attributes attributes_in(archive_entry* entry) {
  Attributes attributes{.mode = ::archive_entry_mode(entry),
                        .uid = static_cast<std::uint64_t>(::archive_entry_uid(entry)),
                        .gid = static_cast<std::uint64_t>(::archive_entry_gid(entry)),
                        .modified = {::archive_entry_mtime(entry), ::archive_entry_mtime_nsec(entry)}};
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  ::archive_entry_xattr_reset(entry);
  while (::archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    if (is_kept_attribute(name))
      attributes.extended.emplace_back(name, std::string(static_cast<const char*>(value), size));
  }
  return attributes;
}

}  // namespace

bool is_kept_attribute(std::string_view name) {
  return name.starts_with("user.") && !name.starts_with("user.overlay.");
}

std::vector<Range> data_ranges(int file, std::uint64_t size) {
  // libarchive's list of them takes time by the square of its length, so further holes are stored as zeros.
  constexpr std::size_t kMostRanges = 4096;
  std::vector<Range> ranges;
  for (off_t at = 0; std::cmp_less(at, size);) {
    const off_t start = ::lseek(file, at, SEEK_DATA);
    if (start < 0 && errno == ENXIO) break;
    at = base::check(::lseek(file, base::check(start, "find a file's data"), SEEK_HOLE), "find a hole");
    if (ranges.size() < kMostRanges) ranges.push_back({static_cast<std::uint64_t>(start)});
    ranges.back().size = static_cast<std::uint64_t>(at) - ranges.back().offset;
  }
  ranges.push_back({size, 0});
  return ranges;
}

std::uint64_t Entry::stored_bytes() const {
  std::uint64_t bytes = data.empty() ? size : 0;
  for (const Range& range : data) bytes += range.size;
  return bytes;
}

Source read_range(int file, std::uint64_t offset, std::uint64_t size) {
  return [=, buffer = std::string(std::min<std::uint64_t>(size, kReadBytes), '\0')]() mutable {
    const auto count = static_cast<std::size_t>(
        base::check(::pread(file, buffer.data(), std::min<std::uint64_t>(size, buffer.size()),
                            static_cast<off_t>(offset)),
                    "read a file"));
    if (count == 0 && size > 0) refuse("a file is shorter than its size says");
    offset += count;
    size -= count;
    return std::string_view(buffer.data(), count);
  };
}

Reader::Reader(Kind kind, Source source, std::string name)
    : source_(std::move(source)),
      name_(std::move(name)),
      archive_(::archive_read_new(), ::archive_read_free) {
  check(::archive_read_support_format_empty(archive_.get()));
  if (kind == Kind::kTar) {
    check(::archive_read_support_format_tar(archive_.get()));
  } else {
    for (const auto support : {::archive_read_support_format_raw, ::archive_read_support_filter_gzip,
                               ::archive_read_support_filter_zstd, ::archive_read_support_filter_xz,
                               ::archive_read_support_filter_bzip2})
      check(support(archive_.get()));
  }
  const auto on_read = [](archive* /*archive*/, void* self, const void** bytes) -> la_ssize_t {
    auto* const reader = static_cast<Reader*>(self);
    try {
      const std::string_view piece = reader->source_();
      *bytes = piece.data();
      return std::ssize(piece);
    } catch (const std::exception&) {
      reader->failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  check(::archive_read_open(archive_.get(), this, nullptr, on_read, nullptr));
}

Reader::Reader(int file, std::string name)
    : name_(std::move(name)), archive_(::archive_read_new(), ::archive_read_free) {
  constexpr std::size_t kBlockBytes = 4096;
  check(::archive_read_support_format_tar(archive_.get()));
  base::check(::lseek(file, 0, SEEK_SET), "seek");
  check(::archive_read_open_fd(archive_.get(), file, kBlockBytes));
}

void Reader::check(int result) {
  if (failure_) std::rethrow_exception(failure_);
  if (result == ARCHIVE_OK || result == ARCHIVE_EOF) return;
  const std::string cause = text_or_empty(::archive_error_string(archive_.get()));
  // There is no locale here, so libarchive warns of each name that is not ASCII, and passes its bytes on.
  if (result == ARCHIVE_WARN && cause.find("current locale") != std::string::npos) return;
  refuse(name_ +
         " is not a whole tar archive, plain or in gzip, zstd, xz or bzip2: " + base::printable(cause));
}

std::optional<Entry> Reader::next() {
  archive_entry* entry = nullptr;
  const int result = ::archive_read_next_header(archive_.get(), &entry);
  check(result);
  if (result == ARCHIVE_EOF) return std::nullopt;
  const char* const linked = ::archive_entry_hardlink(entry);
  Entry found{.path = text_or_empty(::archive_entry_pathname(entry)),
              .attributes = attributes_in(entry),
              .size = static_cast<std::uint64_t>(::archive_entry_size(entry)),
              .target = text_or_empty(linked != nullptr ? linked : ::archive_entry_symlink(entry)),
              .is_hard_link = linked != nullptr};
  ::archive_entry_sparse_reset(entry);
  for (la_int64_t offset = 0, size = 0; ::archive_entry_sparse_next(entry, &offset, &size) == ARCHIVE_OK;)
    found.data.push_back({static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(size)});
  return found;
}

std::string_view Reader::read(std::uint64_t* offset) {
  const void* bytes = nullptr;
  std::size_t size = 0;
  la_int64_t at = 0;
  int result = ARCHIVE_OK;
  while (result != ARCHIVE_EOF && size == 0) {
    result = ::archive_read_data_block(archive_.get(), &bytes, &size, &at);
    check(result);
  }
  if (offset != nullptr) *offset = static_cast<std::uint64_t>(at);
  return {static_cast<const char*>(bytes), size};
}

std::uint64_t Reader::position() const {
  return static_cast<std::uint64_t>(::archive_filter_bytes(archive_.get(), 0));
}

std::uint64_t Reader::header_position() const {
  return static_cast<std::uint64_t>(::archive_read_header_position(archive_.get()));
}

bool Reader::is_compressed() const { return ::archive_filter_count(archive_.get()) > 1; }

bool Reader::is_gzip() const {
  return ::archive_filter_count(archive_.get()) == 2 &&
         ::archive_filter_code(archive_.get(), 0) == ARCHIVE_FILTER_GZIP;
}

Writer::Writer(std::function<void(std::string_view)> sink)
    : sink_(std::move(sink)), archive_(::archive_write_new(), ::archive_write_free) {
  check(::archive_write_set_format_pax(archive_.get()));
  // Names are bytes, in whatever encoding.
  check(::archive_write_set_options(archive_.get(), "hdrcharset=BINARY,xattrheader=LIBARCHIVE"));
  check(::archive_write_set_bytes_per_block(archive_.get(), kReadBytes));
  check(::archive_write_set_bytes_in_last_block(archive_.get(), 1));
  const auto on_write = [](archive* /*archive*/, void* self, const void* bytes,
                           std::size_t size) -> la_ssize_t {
    auto* const writer = static_cast<Writer*>(self);
    try {
      writer->sink_({static_cast<const char*>(bytes), size});
      return static_cast<la_ssize_t>(size);
    } catch (const std::exception&) {
      writer->failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  check(::archive_write_open(archive_.get(), this, nullptr, on_write, nullptr));
}

void Writer::check(long result) {
  if (failure_) std::rethrow_exception(failure_);
  if (result < 0) refuse("a file cannot be saved: " + text_or_empty(::archive_error_string(archive_.get())));
}

void Writer::add_header(const Entry& entry) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header(::archive_entry_new(),
                                                                        ::archive_entry_free);
  const Attributes& attributes = entry.attributes;
  ::archive_entry_copy_pathname(header.get(), entry.path.c_str());
  ::archive_entry_set_mode(header.get(), attributes.mode);
  ::archive_entry_set_uid(header.get(), static_cast<la_int64_t>(attributes.uid));
  ::archive_entry_set_gid(header.get(), static_cast<la_int64_t>(attributes.gid));
  ::archive_entry_set_mtime(header.get(), attributes.modified.tv_sec, attributes.modified.tv_nsec);
  ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(entry.size));
  if (entry.is_hard_link) {
    ::archive_entry_copy_hardlink(header.get(), entry.target.c_str());
  } else if (S_ISLNK(attributes.mode)) {
    ::archive_entry_copy_symlink(header.get(), entry.target.c_str());
  }
  for (const auto& [name, value] : attributes.extended)
    ::archive_entry_xattr_add_entry(header.get(), name.c_str(), value.data(), value.size());
  for (const Range& range : entry.stored_bytes() < entry.size ? entry.data : std::vector<Range>()) {
    ::archive_entry_sparse_add_entry(header.get(), static_cast<la_int64_t>(range.offset),
                                     static_cast<la_int64_t>(range.size));
  }
  check(::archive_write_header(archive_.get(), header.get()));
}

void Writer::add(Entry entry, int file) {
  if (file >= 0) entry.data = data_ranges(file, entry.size);
  add_header(entry);
  const auto write = [this](std::string_view bytes) {
    check(::archive_write_data(archive_.get(), bytes.data(), bytes.size()));
  };
  // libarchive wants a hole's zeros, and then leaves them out.
  static const std::string kZeros(std::size_t{4} << 20, '\0');
  std::uint64_t at = 0;
  for (const Range& range : entry.data) {
    for (; at < range.offset; at += std::min<std::uint64_t>(kZeros.size(), range.offset - at)) {
      await_input(-1, 0);
      write(std::string_view(kZeros).substr(0, range.offset - at));
    }
    const Source source = read_range(file, range.offset, range.size);
    for (std::string_view piece; !(piece = source()).empty();) write(piece);
    at += range.size;
  }
}

void Writer::finish() { check(::archive_write_close(archive_.get())); }

}  // namespace pinfold::images
