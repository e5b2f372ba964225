#include "audit/reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {
namespace {

/// Far more than the longest request can come to, with every character escaped.
constexpr std::size_t kMaxLineBytes = 256 << 20;

void check_line_size(std::size_t bytes) {
  if (bytes > 2 * kMaxLineBytes)
    throw base::Failure(base::Cause::kHost, "the log has a line too long to be a record");
}

}  // namespace

Tail read_tail(int file, std::uint64_t size) {
  for (std::uint64_t window = 4096;; window *= 2) {
    const std::uint64_t start = size - std::min(size, window);
    check_line_size(size - start);
    std::string bytes(size - start, '\0');
    bytes.resize(static_cast<std::size_t>(
        base::check(::pread(file, bytes.data(), bytes.size(), static_cast<off_t>(start)), "read the log")));
    std::string_view lines = std::string_view(bytes).substr(0, bytes.rfind('\n') + 1);
    Tail tail{.whole_bytes = start + lines.size()};
    while (!lines.empty()) {
      lines.remove_suffix(1);
      const std::size_t begin = lines.rfind('\n') + 1;
      if (begin == 0 && start > 0) break;
      if (const auto record = parse_record(lines.substr(begin)))
        return {Head{record->seq, std::string(record->hash)}, std::string(record->type), tail.whole_bytes};
      if (is_of_later_version(lines.substr(begin)))
        throw base::Failure(base::Cause::kHost,
                            "the log is in a later release's format: upgrade, or use another state folder");
      lines = lines.substr(0, begin);
    }
    if (start == 0) return tail;
  }
}

Tail read_tail(LogFile& file) {
  if (!file.is_compressed())
    return read_tail(file.fd(), static_cast<std::uint64_t>(base::status_of(file.fd()).st_size));
  // A file that was compressed ends with a short record.
  constexpr std::size_t kKeptBytes = 64 << 10;
  std::string end;
  while (file.read_more(0, 16 * kKeptBytes, end)) end.erase(0, end.size() - std::min(end.size(), kKeptBytes));
  return read_tail(base::memory_file(end).get(), end.size());
}

Reader::Reader(int folder, std::uint64_t from_seq) : folder_(folder), later_(log_files(folder)) {
  while (later_.size() > 1 && later_[1] <= file_name_for(from_seq) && from_seq > 0)
    later_.erase(later_.begin());
}

bool Reader::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t wanted = std::max<std::size_t>(256 << 10, buffer_.size() / 2);
  check_line_size(buffer_.size() + wanted);
  return file_ && file_->read_more(offset_ + buffer_.size(), wanted, buffer_);
}

void Reader::open_next() {
  name_ = later_.front();
  later_.erase(later_.begin());
  bytes_read_ = bytes_read();
  file_.emplace(folder_, name_);
  offset_ = line_number_ = 0;
}

std::string_view Reader::take(std::size_t size, std::size_t ending) {
  torn_ = ending == 0;
  ++line_number_;
  offset_ += size + ending;
  return std::string_view(buffer_).substr(std::exchange(start_, start_ + size + ending), size);
}

std::optional<std::string_view> Reader::next() {
  for (;;) {
    if (const std::size_t end = buffer_.find('\n', start_); end != std::string::npos)
      return take(end - start_, 1);
    if (fill()) continue;
    if (!later_.empty()) {
      if (!buffer_.empty()) return take(buffer_.size(), 0);
      open_next();
      continue;
    }
    // A file is finished before the next is made, so after finding a new one, this one is read once more.
    later_ = log_files(folder_);
    std::erase_if(later_, [this](const std::string& name) { return name <= name_; });
    torn_ = !buffer_.empty();
    buffer_.clear();  // A writer may cut a torn line off.
    if (later_.empty()) return std::nullopt;
  }
}

}  // namespace pinfold::audit
