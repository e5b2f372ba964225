// The first truncation: a stream's head and tail are kept in constant memory, and its middle is lost.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/sha256.hpp"
#include "pinfold/result.hpp"

namespace pinfold::supervisor {

/// If nothing was dropped, `head` is the whole stream. Otherwise both cuts fall between characters.
struct Captured {
  std::string head;
  std::string tail;
  std::uint64_t bytes = 0;
  std::string sha256;

  [[nodiscard]] std::uint64_t dropped() const { return bytes - head.size() - tail.size(); }
};

class Capture {
 public:
  Capture(std::size_t head_bytes, std::size_t tail_bytes)
      : head_limit_(head_bytes), tail_limit_(tail_bytes) {}

  void append(std::string_view bytes);
  [[nodiscard]] std::size_t kept_bytes() const { return head_.size() + tail_.size(); }
  Captured finish() &&;

 private:
  std::size_t head_limit_;
  std::size_t tail_limit_;
  std::string head_;
  /// Once full, a ring whose oldest byte is at `oldest_`.
  std::string tail_;
  std::size_t oldest_ = 0;
  std::uint64_t bytes_ = 0;
  base::Sha256 hash_;
};

/// Drops more from the middles if the result, with its escapes, base64 and body, would not fit a line of 16
/// MiB.
void fit_in_one_line(Captured& out, Captured& err, bool exact_bytes, std::uint64_t max_body_chars,
                     std::size_t other_bytes = 0);

/// The line that stands in for dropped bytes.
std::string gap_marker(std::uint64_t dropped);

StreamResult to_stream_result(const Captured& captured, bool exact_bytes);

}  // namespace pinfold::supervisor
