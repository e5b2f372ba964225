#include <fcntl.h>

#include <algorithm>

#include <fmt/format.h>

#include "base/fd.hpp"
#include "base/utf8.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

/// As a shell would need it, so that the bounds of each word can be seen.
std::string quoted(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return text + "'";
}

std::string question(const ApprovalRequest& approval) {
  const ExecRequest& request = approval.request;
  std::string text = fmt::format("pinfold: {}\n", base::printable(approval.rule));
  const auto row = [&](std::string_view name, const std::string& value) {
    text += fmt::format("  {:<10} {}\n", name, base::printable(value));
  };
  std::string words;
  for (const std::string& word : request.argv) words += quoted(word) + " ";
  if (request.command || !words.empty()) {
    row("command", request.command.value_or(words));
  } else {
    row("create", "a lasting sandbox, through which the workspace's files can be read and written");
  }
  row("workspace", request.workspace.value_or("(an empty one)"));
  if (request.cwd) row("cwd", *request.cwd);
  for (const auto& [name, value] : request.env) row("env", fmt::format("{}={}", name, quoted(value)));
  return text + "Run it? [y/N] ";
}

}  // namespace

bool ask_on_terminal(const ApprovalRequest& approval) {
  // Not stdin, which is the command's. And only if stderr is a terminal: otherwise nobody may be watching.
  const base::Fd terminal(::isatty(STDERR_FILENO) == 1 ? ::open("/dev/tty", O_RDWR | O_CLOEXEC) : -1);
  if (!terminal) {
    say("there is no terminal to ask on; pass --yes to confirm");
    return false;
  }
  write_fully(terminal.get(), question(approval));
  std::string answer;
  for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1 && letter != '\n';) {
    if (letter != ' ') answer.push_back(static_cast<char>(std::tolower(static_cast<unsigned char>(letter))));
  }
  return answer == "y" || answer == "yes";
}

}  // namespace pinfold::cli
