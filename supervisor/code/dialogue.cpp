#include "supervisor/code/dialogue.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <optional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json_text.hpp"

namespace pinfold::supervisor {
namespace {

constexpr int kMaxNesting = 32;

/// Models often leave the newlines and backslashes in code unescaped, or add a last comma.
void append_mended(std::string& object, char letter, bool in_string, bool escaped) {
  if (escaped && std::string_view(R"("\/bfnrtu)").find(letter) == std::string_view::npos) object += '\\';
  if (letter == '}' && !in_string) {
    const std::size_t last = object.find_last_not_of(" \t\r\n");
    if (object[last] == ',') object.resize(last);
  }
  const bool control = static_cast<unsigned char>(letter) < ' ';
  object +=
      in_string && control ? fmt::format("\\u{:04x}", static_cast<int>(letter)) : std::string(1, letter);
}

struct Candidate {
  /// Mended.
  std::string text;
  /// How much of the reply it takes.
  std::size_t length = 0;
  bool closed = false;
};

/// From the brace that `text` starts with to its partner, or as far as that could be hoped for.
Candidate balanced_start(std::string_view text) {
  Candidate object;
  bool in_string = false;
  bool escaped = false;
  int depth = 0;
  for (const char letter : text) {
    append_mended(object.text, letter, in_string, escaped);
    ++object.length;
    if (letter == '"' && !escaped) in_string = !in_string;
    escaped = in_string && !escaped && letter == '\\';
    if (in_string) continue;
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    if (depth == 0 || depth > kMaxNesting) break;
  }
  object.closed = depth == 0;
  return object;
}

Action broken(std::string_view fault) {
  return {
      Action::Kind::kBroken,
      fmt::format(
          R"(REPLY_ERROR: {}. Reply with one whole JSON object: {{"type":"code","language":"python","code":"..."}} or {{"type":"final","output":"..."}})",
          fault)};
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

std::optional<Action> action_of(const std::string& text) {
  if (text.find("\"type\"") == std::string::npos) return std::nullopt;
  const nlohmann::json object = nlohmann::json::parse(text, nullptr, false);
  if (!object.is_object()) return std::nullopt;
  const auto member = [&](const char* key) { return object.value(key, nlohmann::json()); };
  if (member("type") == "final" && object.contains("output")) {
    const nlohmann::json& output = object["output"];
    if (output.is_null() || (output.is_string() && is_blank(output.get_ref<const std::string&>())))
      return broken("the final output is empty");
    if (output.is_string()) return Action{.text = output.get<std::string>()};
    // As it was written, if parsing may have rounded an integer.
    static const re2::RE2 kLongNumber(R"(\d{19})");
    const std::string written(base::member_text(text, "output"));
    return Action{.text = re2::RE2::PartialMatch(written, kLongNumber) ? written : output.dump()};
  }
  if (member("type") != "code" || !member("code").is_string()) return std::nullopt;
  const nlohmann::json named = member("language");
  std::string language = named.is_null()     ? "python"
                         : named.is_string() ? named.get<std::string>()
                                             : named.dump();
  for (char& letter : language) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return Action{Action::Kind::kCode, member("code"), language};
}

/// Whether a model meant this for an object of the protocol, although it is none.
bool breaks_off(const Candidate& object) {
  static const re2::RE2 kTyped(
      R"re(^\{\s*(?:"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[\w.]+)\s*,\s*)*["']type["']\s*:\s*["'](?:code|final)["'])re");
  static const re2::RE2 kUntyped(
      R"re(^\{\s*"(?:type|language)"\s*:\s*"(?i:python|javascript|py|js)"\s*,\s*"code"\s*:)re");
  if (re2::RE2::PartialMatch(object.text, kTyped) || re2::RE2::PartialMatch(object.text, kUntyped))
    return true;
  std::string start = object.text.substr(0, 64);
  std::erase_if(
      start, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n'; });
  const auto begins = [&start](std::string_view form) {
    return form.starts_with(start) || start.starts_with(form);
  };
  return !object.closed && start.size() > 1 &&
         std::ranges::any_of(detail::list(R"({"type":"code")", R"({"type":"final")", R"({"language":")",
                                          R"({"code":")", R"({"output":)"),
                             begins);
}

/// Reads a reply from its start. A reasoning model's drafts are not its answer: they end at "</think>", whose
/// opening may have been in the prompt. Inside an object of the protocol, that is only text.
class ReplyReader {
 public:
  explicit ReplyReader(std::string_view reply) : reply_(reply), budget_((1 << 20) + (4 * reply.size())) {}

  Action read() && {
    for (std::size_t at = 0; (at = reply_.find_first_of("{<", at)) != std::string_view::npos;)
      at += step(reply_.substr(at));
    std::string_view said = reply_.substr(start_);
    const std::string_view trimmed = said.substr(std::min(said.find_first_not_of(" \t\r\n"), said.size()));
    if (start_ > 0) said = trimmed;
    static const re2::RE2 kEndsAsItOpens(R"re((?:^\{|```(?i:json)\s*\{?|(?:```|\n)\s*\n\{|:\s*\{)\s*$)re");
    if (first_) return std::move(*first_);
    if (thinking_) return broken("it ended before its thoughts did");
    if (broke_off_ ||
        re2::RE2::PartialMatch(re2::StringPiece(trimmed.data(), trimmed.size()), kEndsAsItOpens))
      return broken("its JSON object is cut off or malformed");
    return trimmed.empty() ? broken("it was empty") : Action{.text = std::string(said)};
  }

 private:
  /// Whether the tag between these is only spoken of: it is in quotes, or in the middle of a sentence.
  static bool is_mentioned(std::string_view before, std::string_view after) {
    if (before.size() < 2 || after.size() < 2) return false;
    if (std::string_view("`'\"").find(after[0]) != std::string_view::npos) return before.back() == after[0];
    const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
    return before.back() == ' ' && is_small(before[before.size() - 2]) && after[0] == ' ' &&
           is_small(after[1]);
  }

  void read_tag(std::string_view rest) {
    const std::string_view before = reply_.substr(0, reply_.size() - rest.size());
    for (const std::string_view tag : {"<think>", "<thinking>"}) {
      if (!rest.starts_with(tag)) continue;
      const std::size_t last = before.find_last_not_of(" \t\r");
      thinking_ = thinking_ || last == std::string_view::npos || before[last] == '\n';
    }
    for (const std::string_view tag : {"</think>", "</thinking>"}) {
      if (!rest.starts_with(tag) || (!thinking_ && is_mentioned(before, rest.substr(tag.size())))) continue;
      start_ = before.size() + tag.size();
      first_.reset();
      broke_off_ = false;
      thinking_ = false;
    }
  }

  /// Returns how much of `rest` it has dealt with.
  std::size_t step(std::string_view rest) {
    if (rest[0] == '<') return read_tag(rest), 1;
    const std::size_t next = rest.find_first_not_of(" \t\r\n", 1);
    // Each stray brace can cost a reading to the end.
    if (budget_ == 0 || next == std::string_view::npos || (rest[next] != '"' && rest[next] != '\'')) return 1;
    const Candidate object = balanced_start(rest);
    budget_ -= std::min(budget_, object.length);
    std::optional<Action> action = action_of(object.text);
    if (!action) {
      broke_off_ = broke_off_ || breaks_off(object);
      return 1;
    }
    if (!first_ && !thinking_) first_ = std::move(action);
    return object.length;
  }

  std::string_view reply_;
  std::size_t budget_;
  /// Where the thoughts end.
  std::size_t start_ = 0;
  std::optional<Action> first_;
  bool broke_off_ = false;
  bool thinking_ = false;
};

}  // namespace

Action action_in(std::string_view reply) { return ReplyReader(reply).read(); }

std::string default_prompt(const std::vector<Tool>& tools, bool react, bool variables_last,
                           double timeout_seconds) {
  std::string prompt = fmt::format(
      R"(You solve tasks by writing code, which runs in a sandbox. Reply with exactly one JSON object, of one of these two forms:

{{"type":"code","language":"python","code":"..."}}
{{"type":"final","output":"..."}}

The language is "python" or "javascript" (Node, with top-level await and require). Use "final" when you know the answer.
The code's result is the value of a top-level return, or else of its last expression. What it prints is captured too.
{}
If it fails, you get a message that starts with CODE_ERROR, and can send mended code.
{} Nothing is installed for you. Each run may take {} seconds.
)",
      react ? "After each run you get a message that starts with CODE_RESULT. Then send more code, or the "
              "final answer."
            : "The result of the first run that succeeds, or else what it printed, goes to the user as your "
              "answer, so do the whole task in it.",
      variables_last ? "Variables and files last between runs."
                     : "Each run is a new process: files in the current folder last, and variables do not.",
      timeout_seconds);
  if (tools.empty()) return prompt;
  prompt += R"(
The code can call these tools, as callTool("name", {"parameter": value}). In JavaScript, await it. A call returns the tool's value, already parsed, or raises ToolError.
)";
  for (const Tool& tool : tools) {
    prompt += fmt::format("\n{}: {}\nParameters, as JSON Schema: {}\n", tool.name, tool.description,
                          tool.input_schema.empty() ? R"({"type":"object"})" : tool.input_schema);
  }
  return prompt;
}

}  // namespace pinfold::supervisor
