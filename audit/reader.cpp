#include "audit/reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::audit {
namespace {

constexpr std::size_t kSeqDigits = 12;
/// Far more than the longest request can come to, with every character escaped.
constexpr std::size_t kMaxLineBytes = 256 << 20;

/// Returns whether there was anything.
bool read_more(int file, std::uint64_t offset, std::size_t wanted, std::string& into) {
  const std::size_t had = into.size();
  if (had + wanted > 2 * kMaxLineBytes)
    throw base::Failure(base::Cause::kHost, "the log has a line too long to be a record");
  into.resize(had + wanted);
  const ssize_t count =
      base::check(::pread(file, into.data() + had, wanted, static_cast<off_t>(offset)), "read the log");
  into.resize(had + static_cast<std::size_t>(count));
  return count > 0;
}

}  // namespace

std::string file_name_for(std::uint64_t first_seq) {
  std::string name = std::to_string(first_seq);
  return name.insert(0, kSeqDigits - std::min(name.size(), kSeqDigits), '0').append(".jsonl");
}

std::vector<std::string> log_files(int folder) {
  std::vector<std::string> names = base::list_folder(folder);
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".jsonl"); });
  std::ranges::sort(names);
  return names;
}

Tail read_tail(int file, std::uint64_t size) {
  for (std::uint64_t window = 4096;; window *= 2) {
    const std::uint64_t start = size - std::min(size, window);
    std::string bytes;
    read_more(file, start, size - start, bytes);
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

Reader::Reader(int folder, std::uint64_t from_seq) : folder_(folder), later_(log_files(folder)) {
  while (later_.size() > 1 && later_[1] <= file_name_for(from_seq) && from_seq > 0)
    later_.erase(later_.begin());
}

bool Reader::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  return file_ && read_more(file_.get(), offset_ + buffer_.size(),
                            std::max<std::size_t>(256 << 10, buffer_.size() / 2), buffer_);
}

void Reader::open_next() {
  name_ = later_.front();
  later_.erase(later_.begin());
  file_ = base::open_at(folder_, name_, O_RDONLY | O_NONBLOCK);
  offset_ = line_number_ = 0;
}

std::string_view Reader::take(std::size_t size, std::size_t ending) {
  torn_ = ending == 0;
  ++line_number_;
  offset_ += size + ending;
  bytes_read_ += size + ending;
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
