#include "supervisor/run/capture.hpp"

#include <algorithm>

#include "base/utf8.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kLargeBytes = 512 << 10;

/// Moves as much of `bytes` to `kept` as fits below `limit`.
void fill(std::string& kept, std::size_t limit, std::string_view& bytes) {
  const std::string_view taken = bytes.substr(0, limit - kept.size());
  // Untouched pages cost nothing, whereas growing step by step would copy megabytes at a time.
  if (kept.size() > kLargeBytes) kept.reserve(limit);
  kept.append(taken);
  bytes.remove_prefix(taken.size());
}

void cut_between_characters(Captured& captured) {
  captured.head.resize(captured.head.size() - base::unfinished_suffix(captured.head));
  captured.tail.erase(0, base::orphaned_prefix(captured.tail));
}

std::size_t kept_bytes(const Captured& captured) { return captured.head.size() + captured.tail.size(); }

/// At least the size of what is kept, as a JSON string or as part of a body in one.
std::size_t escaped_bytes(const Captured& captured) {
  std::string text;
  base::append_valid_utf8(text, captured.head);
  base::append_valid_utf8(text, captured.tail);
  std::size_t size = text.size();
  for (const char byte : text) {
    if (byte == '\n' || byte == '\t' || byte == '"' || byte == '\\' || byte == '\xC2') {
      size += 1;
    } else if (static_cast<unsigned char>(byte) < ' ' || byte == '\x7F') {
      size += 5;
    }
  }
  return size;
}

void keep_at_most(Captured& captured, std::size_t bytes) {
  if (kept_bytes(captured) <= bytes) return;
  if (captured.dropped() == 0) captured.tail = captured.head;
  const std::size_t tail = std::min(captured.tail.size(), bytes - std::min(captured.head.size(), bytes / 2));
  captured.tail.erase(0, captured.tail.size() - tail);
  captured.head.resize(bytes - tail);
  cut_between_characters(captured);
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
    cut_between_characters(captured);
  }
  return captured;
}

void fit_in_one_line(Captured& out, Captured& err, bool exact_bytes, std::uint64_t max_body_chars,
                     std::size_t other_bytes) {
  const std::size_t room = (16 << 20) - (64 << 10) - std::min<std::size_t>(other_bytes, 15 << 20);
  constexpr std::size_t kWorstGrowth = 14;
  for (std::size_t kept = 0; (kept = kept_bytes(out) + kept_bytes(err)) > room / kWorstGrowth;) {
    const std::size_t text = escaped_bytes(out) + escaped_bytes(err);
    const std::size_t body = max_body_chars < text / 4 ? max_body_chars * 4 : text;
    const std::size_t size = text + body + (exact_bytes ? kept * 4 / 3 : 0);
    if (size <= room) return;
    Captured& larger = kept_bytes(out) > kept_bytes(err) ? out : err;
    keep_at_most(larger, std::max(kept_bytes(larger) / 2, kept_bytes(larger) * (room * 95 / 100) / size));
  }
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
