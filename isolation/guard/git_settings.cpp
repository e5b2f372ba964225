#include "isolation/guard/git_settings.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace pinfold::guard {
namespace {

using namespace std::string_view_literals;

/// Each setting in these is about programs, or about where to find settings.
constexpr std::array kProgramSections{"alias"sv,     "browser"sv, "credential"sv, "difftool"sv, "filter"sv,
                                      "guitool"sv,   "hook"sv,    "imap"sv,       "include"sv,  "includeif"sv,
                                      "instaweb"sv,  "man"sv,     "mergetool"sv,  "pager"sv,    "protocol"sv,
                                      "sendemail"sv, "url"sv};
/// In any other section, a key with one of these in its name.
constexpr std::array kProgramWords{
    "askpass"sv,     "browser"sv,      "cmd"sv,        "command"sv,   "difffilter"sv,
    "driver"sv,      "editor"sv,       "external"sv,   "fsmonitor"sv, "gitproxy"sv,
    "helper"sv,      "hook"sv,         "pager"sv,      "path"sv,      "program"sv,
    "receivepack"sv, "templatedir"sv,  "textconv"sv,   "tool"sv,      "twohead"sv,
    "octopus"sv,     "mergeoptions"sv, "uploadpack"sv, "vcs"sv,       "viewer"sv};

bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n'; }
bool is_letter(char letter) { return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'); }
bool is_in_name(char letter) {
  return is_letter(letter) || (letter >= '0' && letter <= '9') || letter == '-';
}
char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

/// Each step returns false at a mistake.
class SettingsReader {
 public:
  explicit SettingsReader(std::string_view text) : rest_(text) {}

  bool read(std::vector<Setting>& list) {
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
    while (!rest_.empty()) {
      const char letter = next();
      if (letter == '#' || letter == ';') {
        skip_line();
      } else if (letter == '[') {
        if (!read_section()) return false;
      } else if (!is_blank(letter)) {
        if (!is_letter(letter) || setting_.section.empty() || !read_setting(letter)) return false;
        list.push_back(setting_);
      }
    }
    return true;
  }

 private:
  /// The end of the text reads as the end of a line.
  char next() {
    if (rest_.starts_with("\r\n")) rest_.remove_prefix(1);
    if (rest_.empty()) return '\n';
    const char letter = rest_[0];
    rest_.remove_prefix(1);
    return letter;
  }

  void skip_line() { rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size())); }

  bool read_section() {
    std::string name;
    char letter = next();
    for (; is_in_name(letter) || letter == '.'; letter = next()) name += lower(letter);
    const std::size_t dot = name.find('.');
    setting_ = {.section = name.substr(0, dot)};
    if (dot != std::string::npos) setting_.subsection = name.substr(dot + 1);
    if (letter == ']') return true;
    while (letter == ' ' || letter == '\t') letter = next();
    if (letter != '"') return false;
    std::string inner = setting_.subsection ? *setting_.subsection + "." : "";
    while ((letter = next()) != '"') {
      if (letter == '\\') letter = next();
      if (letter == '\n') return false;
      inner += letter;
    }
    setting_.subsection = inner;
    return next() == ']';
  }

  bool read_setting(char letter) {
    setting_.key.clear();
    setting_.value.reset();
    for (; is_in_name(letter); letter = next()) setting_.key += lower(letter);
    while (letter == ' ' || letter == '\t') letter = next();
    return letter == '\n' || (letter == '=' && read_value(setting_.value.emplace()));
  }

  bool read_value(std::string& value) {
    bool quoted = false;
    std::string blanks;
    for (char letter = next(); letter != '\n'; letter = next()) {
      if (!quoted && (letter == '#' || letter == ';')) {
        skip_line();
      } else if (!quoted && is_blank(letter)) {
        if (!value.empty()) blanks += letter;
      } else {
        value += std::exchange(blanks, "");
        if (letter == '"') quoted = !quoted;
        if (letter != '"' && letter != '\\') value += letter;
        if (letter == '\\' && !read_escape(value)) return false;
      }
    }
    return !quoted;
  }

  bool read_escape(std::string& value) {
    constexpr std::string_view kEscapes = "ntb\\\"";
    constexpr std::string_view kMeanings = "\n\t\b\\\"";
    const char letter = next();
    const std::size_t index = kEscapes.find(letter);
    if (index != std::string_view::npos) value += kMeanings[index];
    return index != std::string_view::npos || letter == '\n';
  }

  std::string_view rest_;
  Setting setting_;
};

std::string in_quotes(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') quoted += '\\';
    quoted += letter == '\n' ? 'n' : letter;
  }
  return quoted + "\"";
}

}  // namespace

bool Setting::is_true() const {
  std::string word = value.value_or("true");
  std::ranges::transform(word, word.begin(), lower);
  return !word.empty() && word != "false" && word != "no" && word != "off" && word != "0";
}

bool Setting::can_run_a_program() const {
  if (std::ranges::count(kProgramSections, section) > 0 || is("core", "worktree")) return true;
  if (!value || value == "true" || value == "false") return false;
  // A submodule's way to update can be a command, and an address can name a remote helper.
  if (value->starts_with('!') || value->substr(0, value->find_first_of("/[")).find("::") != std::string::npos)
    return true;
  return std::ranges::any_of(kProgramWords,
                             [this](std::string_view word) { return key.find(word) != std::string::npos; });
}

Settings parse_settings(std::string_view text) {
  Settings settings;
  // Git would end a name or a value at a NUL, and read on.
  const std::string_view before_nul = text.substr(0, text.find('\0'));
  settings.whole = SettingsReader(before_nul).read(settings.list) && before_nul.size() == text.size();
  return settings;
}

std::string format_settings(const std::vector<Setting>& list) {
  std::string text;
  const Setting* before = nullptr;
  for (const Setting& setting : list) {
    if (before == nullptr || before->section != setting.section || before->subsection != setting.subsection)
      text +=
          "[" + setting.section + (setting.subsection ? " " + in_quotes(*setting.subsection) : "") + "]\n";
    text += "\t" + setting.key + (setting.value ? " = " + in_quotes(*setting.value) : "") + "\n";
    before = &setting;
  }
  return text;
}

}  // namespace pinfold::guard
