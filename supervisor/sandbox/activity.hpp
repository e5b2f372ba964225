// The programs that a command has started and the files that it has read, within bounds. It is pure.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "isolation/recorder_messages.hpp"
#include "policy/redactor.hpp"
#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {

class Activity {
 public:
  /// What has been seen since the last record.
  struct Unwritten {
    struct Program {
      recorder::Opened opened;
      std::uint64_t count = 0;
    };

    /// In the order of their first starts.
    std::vector<Program> programs;
    std::vector<std::string> reads;
    std::vector<std::string> hidden_reads;
    /// Past the bounds: how many there were, and as far as there is room, by program and by folder.
    std::uint64_t more_programs = 0;
    std::uint64_t more_reads = 0;
    std::map<std::string, std::uint64_t> by_program;
    std::map<std::string, std::uint64_t> by_folder;

    [[nodiscard]] bool empty() const {
      return programs.empty() && reads.empty() && hidden_reads.empty() && more_programs + more_reads == 0;
    }
    /// The members of an `exec.activity`.
    [[nodiscard]] Json record(const policy::Redactor& redactor) const;
  };

  void add(recorder::Opened opened);
  Unwritten take();

  /// Whether `take` has more to say than that something was repeated.
  [[nodiscard]] bool has_news() const { return has_news_; }
  /// Whether some shell has taken its commands from the command's own stdin.
  [[nodiscard]] bool shell_read_stdin() const { return shell_read_stdin_; }
  [[nodiscard]] std::size_t bytes() const { return program_bytes_ + read_bytes_; }

 private:
  void add_program(recorder::Opened opened);
  void add_read(recorder::Opened opened);
  void summarise(std::map<std::string, std::uint64_t>& counts, std::size_t& room, const std::string& key);

  /// Each that was ever named, with its place among the unwritten ones if it has one.
  std::map<std::string, std::optional<std::size_t>> programs_;
  std::set<std::string> reads_;
  std::set<std::string> summarised_;
  std::size_t program_bytes_ = 0;
  std::size_t read_bytes_ = 0;
  std::size_t room_by_program_ = 256;
  std::size_t room_by_folder_ = 256;
  Unwritten unwritten_;
  /// The first program's stdin.
  std::optional<std::string> commands_input_;
  bool has_news_ = false;
  bool shell_read_stdin_ = false;
};

}  // namespace pinfold::supervisor
