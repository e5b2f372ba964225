#include "policy/rules.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "policy/shell.hpp"

namespace pinfold::policy {
namespace {

constexpr int kMaxShells = 4;
constexpr auto kShells = detail::list("sh", "bash", "dash", "ash", "ksh", "zsh");
/// Each runs a command that starts at one of its arguments.
constexpr auto kWrappers =
    detail::list("builtin", "busybox", "chrt", "command", "doas", "env", "exec", "flock", "ionice", "nice",
                 "nohup", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "xargs");
/// Each runs text that it puts together itself.
constexpr auto kEvaluators = detail::list("alias", "eval", "su", "trap", "watch");

std::string_view program_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// What a call spells out anywhere: in its text, or in a variable that its text names. A program whose name
/// is known only when it runs, such as $PYTHON, is most likely made of these.
class Mentions {
 public:
  explicit Mentions(const ExecRequest& request) {
    add(request.command.value_or(""));
    for (const std::string& word : request.argv) add(word);
    std::vector<std::string_view> values;
    for (const auto& [name, value] : request.env) {
      if (words_.contains(name)) values.emplace_back(value);
    }
    for (const std::string_view value : values) add(value);
  }

  [[nodiscard]] bool has_all_of(const Texts& prefix) const {
    const Mentions wanted(prefix);
    return std::ranges::includes(words_, wanted.words_);
  }

 private:
  explicit Mentions(const Texts& prefix) {
    add(program_name(prefix[0]));
    for (const std::string& word : std::span(prefix).subspan(1)) add(word);
  }

  /// Quotes and backslashes do not part a word, and all other punctuation does.
  void add(std::string_view text) {
    std::string word;
    for (const char letter : text) {
      if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_') {
        word += letter;
      } else if (letter != '"' && letter != '\'' && letter != '\\' && !word.empty()) {
        words_.insert(std::exchange(word, {}));
      }
    }
    if (!word.empty()) words_.insert(std::move(word));
  }

  std::set<std::string> words_;
};

class Matcher {
 public:
  Matcher(const std::vector<Rule>& rules, const ExecRequest& request, std::size_t bytes)
      : rules_(rules), request_(request), budget_(4096 + (2 * kMaxShells * bytes)) {}

  void in_text(std::string_view text, int shells) {
    if (shells > kMaxShells || !spend(text.size())) return in_anything();
    for (Words& words : commands_in(text)) in_command(std::move(words), shells);
  }

  void in_command(Words words, int shells) {
    if (words.empty()) return;
    const std::string first(program_name(words[0].value_or("")));
    bool wrapped = false;
    // Without knowing each wrapper's options, any later word may be where its command starts.
    for (std::size_t start = 0; start < words.size(); ++start) {
      const bool found_by_find = start > 0 && first == "find" &&
                                 (words[start - 1].value_or("").starts_with("-exec") ||
                                  words[start - 1].value_or("").starts_with("-ok"));
      if (start > 0 && !wrapped && !found_by_find) continue;
      const std::string name(program_name(words[start].value_or("")));
      // These add arguments of their own, or split one.
      if (name == "xargs" && words.size() > start + 1) gains_words_ = true;
      if (wrapped && (words[start].value_or("").starts_with("-S") || name.starts_with("--split-string") ||
                      (name == "-c" && first == "flock")))
        in_anything();
      compare_from(words, start);
      if (std::ranges::count(kEvaluators, name) > 0) in_anything();
      if ((name == "source" || words[start] == ".") && !wrapped && start + 1 < words.size() &&
          may_be_a_stream(words[start + 1]))
        in_anything();
      if (std::ranges::count(kShells, name) > 0) in_shell(std::span(words).subspan(start + 1), shells);
      wrapped = wrapped || std::ranges::count(kWrappers, name) > 0;
    }
    gains_words_ = false;
  }

  void compare_from(Words& words, std::size_t start) {
    // With nothing but unknown words, the whole command comes from elsewhere.
    if (!words[start] && (start > 0 || std::ranges::any_of(words, &Word::has_value))) {
      compare_unknown_program(std::span(words).subspan(start));
    } else {
      compare(std::span(words).subspan(start));
    }
  }

  static bool may_be_a_stream(const Word& file) {
    return !file || file->starts_with("/dev/") || file->starts_with("/proc/");
  }

  static bool takes_value(std::string_view option) {
    return option == "--rcfile" || option == "--init-file" ||
           (option.find_first_of("-+") == 0 && !option.starts_with("--") &&
            option.find_first_of("oO") != std::string_view::npos);
  }

  /// For each rule that matches, whether that is certain.
  std::map<const Rule*, bool> matches;

 private:
  /// Text can be made to be read many times over, and all callers wait while it is.
  bool spend(std::size_t cost) {
    budget_ -= std::min(budget_, cost);
    return budget_ > 0;
  }

  void in_anything() { compare(Words{std::nullopt}); }

  /// A script file is a program like any other. A shell with neither that nor -c runs its stdin.
  void in_shell(std::span<const Word> arguments, int shells) {
    bool has_text = false;
    for (const Word& word : arguments) {
      if (!word || !spend(word->size() + 1)) break;
      const bool option = word->starts_with('-') || word->starts_with('+');
      const bool letters = option && !word->starts_with("--");
      if (letters && word->find('s') != std::string::npos) break;
      has_text = has_text || (letters && word->find('c') != std::string::npos);
      if (option || (&word != arguments.data() && takes_value(**(&word - 1)))) continue;
      if (!has_text && may_be_a_stream(word)) break;
      if (has_text) in_text(*word, shells + 1);
      return;
    }
    in_anything();
  }

  void compare(std::span<const Word> words) {
    for (const Rule& rule : rules_) {
      if (const std::optional<bool> certain = match(rule.prefix, words)) matches[&rule] |= *certain;
    }
  }

  /// It matches a rule whose first argument it is given, or whose words the call mentions.
  void compare_unknown_program(std::span<const Word> words) {
    if (mentioned_.empty()) {
      const Mentions mentions(request_);
      for (const Rule& rule : rules_) mentioned_[&rule] = mentions.has_all_of(rule.prefix);
    }
    for (const Rule& rule : rules_) {
      const bool has_its_argument = rule.prefix.size() > 1 && words.size() > 1 && words[1] == rule.prefix[1];
      if (has_its_argument || mentioned_[&rule]) matches.emplace(&rule, false);
    }
  }

  /// Unset if the words cannot start with `prefix`; else whether they must.
  [[nodiscard]] std::optional<bool> match(const Texts& prefix, std::span<const Word> words) const {
    for (std::size_t index = 0; index < prefix.size(); ++index) {
      if (index == words.size()) return gains_words_ ? std::optional(false) : std::nullopt;
      if (!words[index]) return false;
      if (index == 0 ? program_name(*words[0]) != program_name(prefix[0]) : *words[index] != prefix[index])
        return std::nullopt;
    }
    return true;
  }

  const std::vector<Rule>& rules_;
  const ExecRequest& request_;
  std::map<const Rule*, bool> mentioned_;
  std::size_t budget_;
  bool gains_words_ = false;
};

}  // namespace

bool is_like_sh(const std::string& shell) {
  return shell == kAutoShell || std::ranges::count(kShells, program_name(shell)) > 0;
}

bool runs_its_stdin(const std::vector<std::string>& argv) {
  std::span<const std::string> words(argv);
  if (!words.empty() && program_name(words[0]) == "busybox") words = words.subspan(1);
  // A login shell has a dash before its name.
  if (words.empty() || !is_like_sh(words[0].substr(words[0].starts_with('-') ? 1 : 0))) return false;
  for (std::size_t index = 1; index < words.size(); ++index) {
    const std::string& word = words[index];
    if (!word.starts_with('-') && !word.starts_with('+')) return Matcher::may_be_a_stream(word);
    if (word == "--version" || word == "--help") return false;
    const bool letters = !word.starts_with("--");
    if (letters && word.find_first_of("cs") != std::string::npos) return word.find('c') == std::string::npos;
    if (Matcher::takes_value(word)) ++index;
  }
  return true;
}

std::vector<Match> matching_rules(const std::vector<Rule>& rules, const ExecRequest& request) {
  if (rules.empty()) return {};
  std::size_t bytes = request.command ? request.command->size() : 0;
  for (const std::string& word : request.argv) bytes += word.size() + 1;
  Matcher matcher(rules, request, bytes);
  if (request.command) {
    if (is_like_sh(request.shell.value_or(kDefaultShell))) {
      matcher.in_text(*request.command, 0);
    } else {
      matcher.in_command({std::nullopt}, 0);  // Text in another language could run anything.
    }
  } else if (request.code) {
    matcher.in_command({request.interpreter}, 0);
  } else {
    matcher.in_command({request.argv.begin(), request.argv.end()}, 0);
  }
  std::vector<Match> matches;
  matches.reserve(matcher.matches.size());
  for (const auto& [rule, certain] : matcher.matches) matches.push_back({rule, certain});
  std::ranges::stable_sort(matches, std::greater(),
                           [](const Match& match) { return std::pair(match.rule->action, match.certain); });
  return matches;
}

}  // namespace pinfold::policy
