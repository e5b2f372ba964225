// Finding an error's message in the end of a command's output, and the files that it names.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "pinfold/request.hpp"

namespace pinfold::supervisor {

using Phrases = std::initializer_list<std::string_view>;

bool has_any(std::string_view text, Phrases phrases);

struct ErrorLine {
  std::string text;
  /// What is in quotes; else the words with a slash, but for the program's own name.
  std::vector<std::string> paths;
  /// If there are no paths, the word before the error. It may be a file's name, or a word such as "failed".
  std::string subject;
};

class ErrorLines {
 public:
  ErrorLines(const ExecRequest& request, std::string_view output);

  /// The last few lines that have one of the phrases, the last first. A phrase that the command itself has is
  /// not looked for, as that only prints it or searches for it.
  [[nodiscard]] std::vector<ErrorLine> with(Phrases phrases) const;
  [[nodiscard]] bool has(Phrases phrases) const { return !with(phrases).empty(); }
  /// The start of the command's text, words or code.
  [[nodiscard]] const std::string& command() const { return command_; }
  /// The first so many pieces of that, which may be the names of files.
  [[nodiscard]] std::vector<std::string> command_words(std::size_t most) const;

 private:
  std::string command_;
  std::string_view output_;
};

}  // namespace pinfold::supervisor
