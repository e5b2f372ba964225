#include "supervisor/codeact/dialogue.hpp"

#include <algorithm>
#include <optional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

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

/// From the brace that `text` starts with to its partner, or as far as that could be hoped for.
std::string balanced_start(std::string_view text) {
  std::string object;
  bool in_string = false;
  bool escaped = false;
  int depth = 0;
  for (const char letter : text) {
    append_mended(object, letter, in_string, escaped);
    if (letter == '"' && !escaped) in_string = !in_string;
    escaped = in_string && !escaped && letter == '\\';
    if (in_string) continue;
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    if (depth == 0 || depth > kMaxNesting) break;
  }
  return object;
}

std::optional<Action> action_of(const nlohmann::json& object) {
  if (!object.is_object()) return std::nullopt;
  const auto member = [&](const char* key) { return object.value(key, nlohmann::json()); };
  if (member("type") == "final" && object.contains("output")) {
    const nlohmann::json& output = object["output"];
    return Action{.text = output.is_string() ? output.get<std::string>() : output.dump()};
  }
  if (member("type") != "code" || !member("code").is_string()) return std::nullopt;
  const nlohmann::json named = member("language");
  std::string language = named.is_null()     ? "python"
                         : named.is_string() ? named.get<std::string>()
                                             : named.dump();
  for (char& letter : language) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return Action{Action::Kind::kCode, member("code"), language};
}

}  // namespace

Action action_in(std::string_view reply) {
  // A reasoning model's drafts are not its answer.
  constexpr std::string_view kThoughtsEnd = "</think>";
  if (const std::size_t end = reply.find(kThoughtsEnd);
      end != std::string_view::npos && reply.substr(reply.find_first_not_of(" \n")).starts_with("<think>")) {
    reply.remove_prefix(end + kThoughtsEnd.size());
    reply.remove_prefix(std::min(reply.find_first_not_of(" \n"), reply.size()));
  }
  std::size_t budget = (1 << 20) + (4 * reply.size());  // Each stray brace can cost a reading to the end.
  for (std::size_t start = 0; budget > 0 && (start = reply.find('{', start)) != std::string_view::npos;
       ++start) {
    const std::size_t next = reply.find_first_not_of(" \t\r\n", start + 1);
    if (next == std::string_view::npos || reply[next] != '"') continue;
    const std::string object = balanced_start(reply.substr(start));
    budget -= std::min(budget, object.size());
    if (object.find("\"type\"") == std::string::npos) continue;
    if (auto action = action_of(nlohmann::json::parse(object, nullptr, false))) return std::move(*action);
  }
  return {.text = std::string(reply)};
}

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
