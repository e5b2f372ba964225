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
  owes_typed_end_ = terminal;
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
  // Within a line, the first Ctrl-D only sends that line.
  if (std::exchange(owes_typed_end_, false)) return write(within_line_ ? "\x04\x04" : "\x04", [](bool) {});
  pipe_.close();
}

}  // namespace pinfold::supervisor
