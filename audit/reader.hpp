// The log's lines, from either end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/log_file.hpp"
#include "audit/record.hpp"

namespace pinfold::audit {

struct Tail {
  /// This comes from the last line that is laid out as a record.
  std::optional<Head> head;
  std::string type;
  /// Up to the last newline. Any bytes after it are a torn line.
  std::uint64_t whole_bytes = 0;
};

/// Throws if a later release has written there.
Tail read_tail(int file, std::uint64_t size);
/// The same for a file that may be compressed.
Tail read_tail(LogFile& file);

/// Whole lines, across files, in memory that only the longest line bounds.
class Reader {
 public:
  /// Skips the files that end before `from_seq`.
  explicit Reader(int folder, std::uint64_t from_seq = 0);

  /// Valid until the next call. Nothing at the end; a later call gets what has been written since.
  /// A file that is not the last may end in a torn line, which is returned with `torn` set.
  std::optional<std::string_view> next();

  /// Gives up the rest of the file that it is in.
  void skip_file() {
    file_.reset();
    buffer_.clear();
    start_ = 0;
  }

  /// After a line, this says that it had no newline. At the end, it says that the start of a line is left
  /// over.
  [[nodiscard]] bool torn() const { return torn_; }
  [[nodiscard]] const std::string& file() const { return name_; }
  [[nodiscard]] std::uint64_t line_number() const { return line_number_; }
  /// These are bytes on the disk.
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_ + (file_ ? file_->position() : 0); }

 private:
  bool fill();
  void open_next();
  std::string_view take(std::size_t size, std::size_t ending);

  int folder_;
  std::string name_;
  std::optional<LogFile> file_;
  std::vector<std::string> later_;
  std::string buffer_;
  /// These say where the next line starts, in the buffer and in the file.
  std::size_t start_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t line_number_ = 0;
  std::uint64_t bytes_read_ = 0;
  bool torn_ = false;
};

}  // namespace pinfold::audit
