#include "supervisor/exec/stdin_feed.hpp"

#include <cerrno>

namespace pinfold::supervisor {

void StdinFeed::write(std::string bytes, Done done) {
  if (abandoned_) return done(false);
  if (!bytes.empty()) within_line_ = bytes.back() != '\n' && bytes.back() != '\r';
  chunks_.push_back({std::move(bytes), std::move(done)});
  flush();
}

void StdinFeed::close() {
  closed_ = true;
  flush();
}

void StdinFeed::attach(base::Fd pipe, bool terminal) {
  terminal_ = terminal;
  pipe_ = loop::Watch(std::move(pipe));
  flush();
}

void StdinFeed::abandon() {
  abandoned_ = true;
  pipe_.close();
  for (const Chunk& chunk : std::exchange(chunks_, {})) chunk.done(false);
}

void StdinFeed::flush() {
  while (pipe_ && !chunks_.empty()) {
    const std::string_view rest = std::string_view(chunks_.front().bytes).substr(written_);
    const ssize_t count = ::write(pipe_.fd(), rest.data(), rest.size());
    if (count < 0 && errno != EAGAIN) return abandon();
    if (count < static_cast<ssize_t>(rest.size())) {
      if (count > 0) written_ += static_cast<std::size_t>(count);
      return pipe_.when(loop::Event::kWritable, [this] { flush(); });
    }
    const Done done = std::move(chunks_.front().done);
    chunks_.pop_front();
    written_ = 0;
    done(true);
  }
  if (!closed_ || withheld_) return;
  terminal_ ? type_end() : pipe_.close();
}

/// Again and again: one Ctrl-D ends one read, and a line editor never sees one that was typed before it
/// started.
void StdinFeed::type_end() {
  if (!pipe_ || withheld_) return;
  // Within a line, the first only sends that line.
  if (::write(pipe_.fd(), "\x04\x04", std::exchange(within_line_, false) ? 2 : 1) < 0 && errno != EAGAIN)
    return pipe_.close();
  retype_.at(loop::after(0.25), [this] { type_end(); });
}

}  // namespace pinfold::supervisor
