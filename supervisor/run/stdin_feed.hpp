// Feeds a command's stdin, in order and without ever blocking.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

class StdinFeed {
 public:
  /// Bytes on their way. `written` becomes true when the pipe has taken them all, or false if it never will.
  struct Chunk {
    std::string bytes;
    std::optional<bool> written{};
    loop::Signal changed{};
  };

  /// A command that is being cancelled gets no end of file, which would make cut-off input look whole.
  explicit StdinFeed(const loop::Cancellation& cancel) : cancel_(cancel) {}
  StdinFeed(const StdinFeed&) = delete;
  StdinFeed& operator=(const StdinFeed&) = delete;
  ~StdinFeed() { abandon(); }

  std::shared_ptr<Chunk> write(std::string bytes);
  /// Sends the end of file after what was written before.
  void close();
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] std::size_t waiting_chunks() const { return chunks_.size(); }

  /// Chunks are held until this is called. `first` goes before them, and must last until `abandon`. On a
  /// terminal, the end of file is typed.
  void attach(base::Fd pipe, std::string_view first, bool terminal = false);
  /// Has up to that many of the bytes that the pipe takes kept.
  void keep_first(std::size_t bytes) { most_kept_ = bytes; }
  std::string take_kept() { return std::move(kept_); }
  [[nodiscard]] std::uint64_t fed_bytes() const { return fed_bytes_; }
  /// The command is over, or has stopped reading for good.
  void abandon();

 private:
  void flush();
  /// Returns whether the pipe has taken all of `rest`.
  bool write_some(std::string_view& rest);
  void type_end();

  const loop::Cancellation& cancel_;
  loop::Watch pipe_;
  loop::Timer retype_;
  std::string_view first_;
  std::deque<std::shared_ptr<Chunk>> chunks_;
  std::size_t written_ = 0;
  std::size_t most_kept_ = 0;
  std::string kept_;
  std::uint64_t fed_bytes_ = 0;
  bool closed_ = false;
  bool terminal_ = false;
  bool within_line_ = false;
  bool abandoned_ = false;
};

}  // namespace pinfold::supervisor
