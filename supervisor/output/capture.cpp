#include "supervisor/output/capture.hpp"

#include <algorithm>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

/// Moves as much of `bytes` to `kept` as fits below `limit`.
void fill(std::string& kept, std::size_t limit, std::string_view& bytes) {
  const std::string_view taken = bytes.substr(0, limit - kept.size());
  kept.append(taken);
  bytes.remove_prefix(taken.size());
}

}  // namespace

void Capture::append(std::string_view bytes) {
  bytes_ += bytes.size();
  hash_.update(bytes);
  fill(head_, head_limit_, bytes);
  fill(tail_, tail_limit_, bytes);
  if (bytes.size() > tail_limit_) bytes.remove_prefix(bytes.size() - tail_limit_);
  while (!bytes.empty()) {
    const std::size_t copied = bytes.copy(tail_.data() + oldest_, tail_limit_ - oldest_);
    oldest_ = (oldest_ + copied) % tail_limit_;
    bytes.remove_prefix(copied);
  }
}

Captured Capture::finish() && {
  std::rotate(tail_.data(), tail_.data() + oldest_, tail_.data() + tail_.size());
  Captured captured{std::move(head_), std::move(tail_), bytes_, hash_.hex()};
  if (captured.dropped() == 0) {
    captured.head.append(captured.tail);
    captured.tail.clear();
  } else {
    captured.head.resize(captured.head.size() - base::unfinished_suffix(captured.head));
    captured.tail.erase(0, base::orphaned_prefix(captured.tail));
  }
  return captured;
}

std::string gap_marker(std::uint64_t dropped) {
  return "\n[... " + std::to_string(dropped) + " bytes dropped ...]\n";
}

StreamResult to_stream_result(const Captured& captured, bool exact_bytes) {
  StreamResult result{
      .bytes = captured.bytes, .dropped_bytes = captured.dropped(), .sha256 = captured.sha256};
  result.lossy = base::append_valid_utf8(result.text, captured.head);
  if (result.dropped_bytes > 0) result.text += gap_marker(result.dropped_bytes);
  result.lossy = base::append_valid_utf8(result.text, captured.tail) || result.lossy;
  if (exact_bytes) {
    result.data = captured.head;
    result.tail_data = captured.tail;
  }
  return result;
}

}  // namespace pinfold::supervisor
