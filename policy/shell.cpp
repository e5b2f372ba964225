#include "policy/shell.hpp"

#include <algorithm>
#include <utility>

namespace pinfold::policy {
namespace {

constexpr std::size_t kMaxTextBytes = 1 << 20;
constexpr int kMaxNesting = 16;
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
constexpr auto kNowhere = std::string_view::npos;

struct Unreadable {};

void require_readable(bool readable) {
  if (!readable) throw Unreadable{};
}

bool one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

/// Whether all that it expands is inside one pair of double quotes, so that the shell cannot split it.
bool is_one_word(std::string_view raw) {
  return raw.starts_with('"') && std::ranges::count(raw, '"') == 2 &&
         raw.find_first_of("$`", raw.rfind('"')) == kNowhere && raw.find('@') == kNowhere;
}

/// As "$VENV/bin/python" does.
bool ends_in_plain_name(std::string_view raw) {
  if (raw.ends_with('"')) raw.remove_suffix(1);
  const std::size_t slash = raw.find_last_not_of(std::string(kNameLetters) + ".+-");
  return slash != kNowhere && raw[slash] == '/' && slash + 1 < raw.size();
}

class ShellReader {
 public:
  explicit ShellReader(std::string_view text) : rest_(text) {}

  /// Up to the end of the text, or with `nesting` above 0 to the bracket that closes this list.
  void read_list(int nesting) {
    require_readable(nesting <= kMaxNesting);
    Command command;
    while (!rest_.empty() && rest_[0] != ')') read_token(command, nesting);
    finish(command);
    require_readable(take(")") == (nesting > 0));
  }

  std::vector<Words> commands;

 private:
  struct Command {
    Words words;
    /// In the head of a `for`, whose words are not run.
    bool listing = false;
  };

  struct Token {
    std::string_view raw;
    std::string text;
    bool known = true;
  };

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take_until(std::string_view end) {
    const std::size_t at = rest_.find(end);
    require_readable(at != kNowhere);
    return std::exchange(rest_, rest_.substr(at + end.size())).substr(0, at);
  }

  void finish(Command& command) {
    if (!command.words.empty()) commands.push_back(std::move(command.words));
    command = {};
  }

  void read_token(Command& command, int nesting) {
    if (take(" ") || take("\t") || take("\\\n")) return;
    if (take("#")) return rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    // To bash this is a redirection, after which the command goes on. To dash it ends the command.
    if (rest_.starts_with("&>") && !command.words.empty()) command.words.emplace_back();
    if (take(";") || take("&") || take("|")) return finish(command);
    if (take("\n")) {
      skip_here_documents(nesting);
      return finish(command);
    }
    if (take("(")) {
      require_readable(command.words.empty() && !command.listing && !rest_.starts_with('('));
      return read_list(nesting + 1);
    }
    const std::size_t digits = std::min(rest_.find_first_not_of("0123456789"), rest_.size() - 1);
    if (rest_[digits] == '<' || rest_[digits] == '>') {
      rest_.remove_prefix(digits);
      return read_redirection(nesting);
    }
    add_word(command, read_word(nesting));
  }

  static void add_word(Command& command, Token token) {
    if (command.listing) {
      command.listing = token.raw != "do";
      return;
    }
    if (command.words.empty()) {
      // A line can be continued in the middle of a keyword or a name.
      require_readable(token.raw.find("\\\n") == kNowhere &&
                       !one_of(token.raw, {"case", "function", "coproc", "select"}));
      command.listing = token.raw == "for";
      const std::string_view after_name =
          token.raw.substr(std::min(token.raw.find_first_not_of(kNameLetters), token.raw.size()));
      if (after_name.starts_with('=') || after_name.starts_with("+=") ||
          one_of(token.raw, {"!", "{", "}", "if", "then", "else", "elif", "fi", "while", "until", "for", "do",
                             "done"})) {
        return;
      }
    }
    if (!token.known && command.words.empty() && is_one_word(token.raw) && ends_in_plain_name(token.raw)) {
      // Whatever its folder is, the program's name is known.
      command.words.emplace_back(token.text.substr(token.text.rfind('/') + 1));
      return;
    }
    const bool known = token.known || one_of(token.raw, {"[", "[[", "{}"});
    command.words.push_back(known ? Word(std::move(token.text)) : std::nullopt);
  }

  void read_redirection(int nesting) {
    const bool strips_tabs = take("<<-");
    const bool here = strips_tabs || (!take("<<<") && take("<<"));
    if (!here) rest_.remove_prefix(std::min(rest_.find_first_not_of("<>&|"), rest_.size()));
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    const Token target = read_word(nesting);
    require_readable(!target.raw.empty() && target.raw.find('\n') == kNowhere && (target.known || !here));
    if (here) here_documents_.push_back({target.text, target.raw != target.text, strips_tabs, nesting});
  }

  void skip_here_documents(int nesting) {
    for (const HereDocument& document : std::exchange(here_documents_, {})) {
      require_readable(document.nesting == nesting);
      while (!rest_.empty()) {
        std::string_view line = rest_.find('\n') == kNowhere ? std::exchange(rest_, {}) : take_until("\n");
        if (document.strips_tabs) line.remove_prefix(std::min(line.find_first_not_of('\t'), line.size()));
        if (line == document.end) break;
        require_readable(document.quoted || (line.find("$(") == kNowhere && line.find('`') == kNowhere &&
                                             !line.ends_with('\\')));
      }
    }
  }

  Token read_word(int nesting) {
    Token token{.raw = rest_};
    for (bool quoted = false;
         quoted || (!rest_.empty() && std::string_view(" \t\n;&|()<>").find(rest_[0]) == kNowhere);) {
      require_readable(!rest_.empty() && rest_[0] != '`');
      if (take("\\\n")) continue;
      if (take("\"")) {
        quoted = !quoted;
      } else if (!quoted && take("'")) {
        token.text += take_until("'");
      } else if (take("$")) {
        token.known = false;
        read_expansion(nesting, quoted);
      } else {
        read_letter(token, quoted);
      }
    }
    token.raw.remove_suffix(rest_.size());
    return token;
  }

  void read_letter(Token& token, bool quoted) {
    const bool escaped = rest_.size() > 1 && rest_[0] == '\\' &&
                         (!quoted || std::string_view("$`\"\\").find(rest_[1]) != kNowhere);
    if (escaped) rest_.remove_prefix(1);
    if (!quoted && !escaped && std::string_view("*?[{").find(rest_[0]) != kNowhere) token.known = false;
    token.text += rest_[0];
    rest_.remove_prefix(1);
  }

  void read_expansion(int nesting, bool quoted) {
    require_readable(!rest_.starts_with("\\\n") && !rest_.starts_with('[') &&
                     (quoted || !rest_.starts_with('\'')));
    const auto plain = [](std::string_view inside) { return inside.find_first_of("`'\"\\({\n") == kNowhere; };
    if (take("((")) {
      const std::string_view inside = take_until("))");
      require_readable(plain(inside) && inside.find(')') == kNowhere);
    } else if (take("(")) {
      read_list(nesting + 1);
    } else if (take("{")) {
      require_readable(plain(take_until("}")));
    }
  }

  struct HereDocument {
    std::string end;
    bool quoted = false;
    bool strips_tabs = false;
    int nesting = 0;
  };

  std::string_view rest_;
  std::vector<HereDocument> here_documents_;
};

}  // namespace

std::vector<Words> commands_in(std::string_view text) {
  try {
    require_readable(text.size() <= kMaxTextBytes);
    ShellReader reader(text);
    reader.read_list(0);
    return std::move(reader.commands);
  } catch (const Unreadable&) {
    return {Words{std::nullopt}};
  }
}

}  // namespace pinfold::policy
