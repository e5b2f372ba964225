// Feeds a command's stdin, in order and without ever blocking.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class StdinFeed {
 public:
  /// True when the pipe has taken the whole chunk; false if it never will.
  using Done = std::function<void(bool)>;

  void write(std::string bytes, Done done);
  /// End of file, after what was written before.
  void close();
  [[nodiscard]] bool closed() const { return closed_; }

  [[nodiscard]] std::size_t waiting_chunks() const { return chunks_.size(); }

  /// Chunks are held until this is called. On a terminal, the end of file is typed.
  void attach(base::Fd pipe, bool terminal = false);
  /// The command is being stopped. It gets no end of file, which would make cut-off input look whole.
  void withhold_end() { withheld_ = true; }
  /// The command is over, or has stopped reading for good.
  void abandon();

 private:
  struct Chunk {
    std::string bytes;
    Done done;
  };

  void flush();
  void type_end();

  loop::Watch pipe_;
  loop::Timer retype_;
  std::deque<Chunk> chunks_;
  std::size_t written_ = 0;
  bool closed_ = false;
  bool terminal_ = false;
  bool within_line_ = false;
  bool withheld_ = false;
  bool abandoned_ = false;
};

}  // namespace pinfold::supervisor
