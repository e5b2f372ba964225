// The log's files, and their lines from either end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/record.hpp"
#include "base/fd.hpp"

namespace pinfold::audit {

// These names are in the state folder.
inline constexpr const char* kFolder = "audit";
inline constexpr const char* kSecretKeyFile = "audit.key";
// These names are in the log's folder.
inline constexpr const char* kPublicKeyFile = "public.key";
inline constexpr const char* kLockFile = "lock";
inline constexpr const char* kWritersFolder = "writers";

std::string file_name_for(std::uint64_t first_seq);
/// Every *.jsonl, in order.
std::vector<std::string> log_files(int folder);

struct Tail {
  /// This comes from the last line that is laid out as a record.
  std::optional<Head> head;
  std::string type;
  /// Up to the last newline. Any bytes after it are a torn line.
  std::uint64_t whole_bytes = 0;
};

/// Throws if a later release has written there.
Tail read_tail(int file, std::uint64_t size);

/// Whole lines, across files, in memory that only the longest line bounds.
class Reader {
 public:
  /// Skips the files that end before `from_seq`.
  explicit Reader(int folder, std::uint64_t from_seq = 0);

  /// Valid until the next call. Nothing at the end; a later call gets what has been written since.
  /// A file that is not the last may end in a torn line, which is returned with `torn` set.
  std::optional<std::string_view> next();

  /// After a line, this says that it had no newline. At the end, it says that the start of a line is left
  /// over.
  [[nodiscard]] bool torn() const { return torn_; }
  [[nodiscard]] const std::string& file() const { return name_; }
  [[nodiscard]] std::uint64_t line_number() const { return line_number_; }
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

 private:
  bool fill();
  void open_next();
  std::string_view take(std::size_t size, std::size_t ending);

  int folder_;
  std::string name_;
  base::Fd file_;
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
