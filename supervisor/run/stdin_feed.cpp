#include "supervisor/run/stdin_feed.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace pinfold::supervisor {
namespace {

constexpr double kRetypeSeconds = 0.25;

void settle(StdinFeed::Chunk& chunk, bool written) {
  chunk.written = written;
  chunk.changed.notify();
}

}  // namespace

std::shared_ptr<StdinFeed::Chunk> StdinFeed::write(std::string bytes) {
  auto chunk = chunks_.emplace_back(std::make_shared<Chunk>(std::move(bytes)));
  if (abandoned_) abandon();
  flush();
  return chunk;
}

void StdinFeed::close() {
  closed_ = true;
  flush();
}

void StdinFeed::attach(base::Fd pipe, std::string_view first, bool terminal) {
  terminal_ = terminal;
  first_ = first;
  pipe_ = loop::Watch(std::move(pipe));
  flush();
}

void StdinFeed::abandon() {
  abandoned_ = true;
  pipe_.close();
  for (const auto& chunk : std::exchange(chunks_, {})) settle(*chunk, false);
}

bool StdinFeed::write_some(std::string_view& rest) {
  // A reader on another processor could keep one large write going for a long time.
  constexpr std::size_t kMostAtOnce = 256 << 10;
  const ssize_t count =
      rest.empty() ? 0 : ::write(pipe_.fd(), rest.data(), std::min(rest.size(), kMostAtOnce));
  if (count < 0 && errno != EAGAIN) abandon();
  if (count > 0) {
    const char last = rest[static_cast<std::size_t>(count) - 1];
    within_line_ = last != '\n' && last != '\r';
    kept_.append(rest.substr(0, std::min(static_cast<std::size_t>(count), most_kept_ - kept_.size())));
    fed_bytes_ += static_cast<std::size_t>(count);
    rest.remove_prefix(static_cast<std::size_t>(count));
  }
  if (!rest.empty()) pipe_.when(loop::Event::kWritable, [this] { flush(); });
  return rest.empty();
}

void StdinFeed::flush() {
  if (!pipe_ || !write_some(first_)) return;
  while (!chunks_.empty()) {
    const std::shared_ptr<Chunk> chunk = chunks_.front();
    std::string_view rest = std::string_view(chunk->bytes).substr(written_);
    const bool whole = write_some(rest);
    written_ = whole ? 0 : chunk->bytes.size() - rest.size();
    if (!whole) return;
    chunks_.pop_front();
    settle(*chunk, true);
  }
  if (!closed_ || cancel_.requested()) return;
  if (terminal_) return type_end();
  pipe_.close();
}

/// It is typed again and again, as one Ctrl-D ends one read, and a line editor never sees one that was typed
/// before it started.
void StdinFeed::type_end() {
  if (!pipe_ || cancel_.requested()) return;
  // Within a line, the first Ctrl-D only sends that line.
  if (::write(pipe_.fd(), "\x04\x04", std::exchange(within_line_, false) ? 2 : 1) < 0 && errno != EAGAIN)
    return pipe_.close();
  retype_.at(loop::after(kRetypeSeconds), [this] { type_end(); });
}

}  // namespace pinfold::supervisor
