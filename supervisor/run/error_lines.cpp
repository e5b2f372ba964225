#include "supervisor/run/error_lines.hpp"

#include <algorithm>

#include "base/files.hpp"

namespace pinfold::supervisor {
namespace {

// A command chooses what is read here, and the loop waits meanwhile.
constexpr std::size_t kMaxCommandBytes = 8 << 10;
constexpr std::size_t kMaxLinesForAPhrase = 4;
constexpr std::size_t kMaxPathsInALine = 4;

std::string with_plain_quotes(std::string line) {
  for (const std::string_view quote : {"\u2018", "\u2019", "\"", "`"}) {
    for (std::size_t at = 0; (at = line.find(quote, at)) != std::string::npos;)
      line.replace(at, quote.size(), "'");
  }
  return line;
}

/// A quote opens only after a space, unlike the apostrophe in "can't".
std::vector<std::string> quoted_in(const std::string& line) {
  std::vector<std::string> found;
  for (std::size_t at = 0; (at = line.find(" '", at)) != std::string::npos;) {
    const std::size_t start = at + 2;
    at = line.find('\'', start);
    if (at != std::string::npos && at > start) found.push_back(line.substr(start, at - start));
  }
  std::erase(found, "standard output");
  return found;
}

std::string without_punctuation(std::string word) {
  word.resize(word.find_last_not_of(":,;)\r") + 1);
  return word.starts_with('(') ? word.substr(1) : word;
}

/// `error_at` is where the error's own words are in the line.
ErrorLine parse_error_line(std::string_view text, std::size_t error_at) {
  ErrorLine line{.text = std::string(text), .paths = quoted_in(with_plain_quotes(std::string(text)))};
  std::vector<std::string> words = line.paths.empty() ? base::split(text, ' ') : std::vector<std::string>();
  // In "/bin/sh: 1: cannot create x: ..." the first is the program, but not in "/usr/x: Read-only ...".
  if (!words.empty() && words[0].ends_with(':') && words[0].size() + 2 < error_at) words.erase(words.begin());
  for (const std::string& word : words) {
    if (word.find('/') != std::string::npos) line.paths.push_back(without_punctuation(word));
  }
  line.paths.resize(std::min(line.paths.size(), kMaxPathsInALine));
  const std::size_t colon = text.rfind(": ", error_at);
  if (line.paths.empty() && colon != std::string_view::npos) {
    const std::size_t start = text.rfind(' ', colon) + 1;
    line.subject = text.substr(start, colon - start);
  }
  return line;
}

}  // namespace

bool has_any(std::string_view text, Phrases phrases) {
  return std::ranges::any_of(
      phrases, [text](std::string_view phrase) { return text.find(phrase) != std::string_view::npos; });
}

ErrorLines::ErrorLines(const ExecRequest& request, std::string_view output) : output_(output) {
  if (request.command) command_.append(*request.command, 0, kMaxCommandBytes);
  if (request.code) command_.append(*request.code, 0, kMaxCommandBytes);
  for (const std::string& word : request.argv) {
    if (command_.size() >= kMaxCommandBytes) break;
    command_.append(word, 0, kMaxCommandBytes).append(" ");
  }
}

std::vector<std::string> ErrorLines::command_words(std::size_t most) const {
  constexpr std::string_view kBetweenWords = " \t\n'\"`;&|<>(),=";
  std::vector<std::string> words;
  for (std::size_t at = 0;
       words.size() < most && (at = command_.find_first_not_of(kBetweenWords, at)) != std::string::npos;
       at += words.back().size())
    words.push_back(command_.substr(at, command_.find_first_of(kBetweenWords, at) - at));
  return words;
}

std::vector<ErrorLine> ErrorLines::with(Phrases phrases) const {
  std::vector<ErrorLine> lines;
  for (const std::string_view phrase : phrases) {
    if (!has_any(output_, {phrase}) || has_any(command_, {phrase})) continue;
    std::string_view rest = output_;
    for (std::size_t count = 0; count < kMaxLinesForAPhrase; ++count) {
      const std::size_t at = rest.rfind(phrase);
      if (at == std::string_view::npos) break;
      const std::size_t start = rest.rfind('\n', at) + 1;
      lines.push_back(parse_error_line(rest.substr(start, rest.find('\n', at) - start), at - start));
      rest = rest.substr(0, start);
    }
  }
  return lines;
}

}  // namespace pinfold::supervisor
