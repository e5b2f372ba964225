#include "clients/cpp/git_settings.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"
#include "base/utf8.hpp"
#include "clients/cpp/host_paths.hpp"

namespace pinfold::detail {
namespace {

/// Git waits for ever on a FIFO among a repository's files.
constexpr int kTimeoutMs = 2000;

/// Only git knows which of its conditional includes apply. It is taken from the system folders, because the
/// caller's PATH may lead into the workspace.
std::string ask_git(std::string folder) {
  std::vector<std::string> programs = base::split(base::kSystemPath, ':');
  for (std::string& program : programs) program += "/git";
  const auto git = std::ranges::find_if(
      programs, [](const std::string& path) { return ::access(path.c_str(), X_OK) == 0; });
  if (git == programs.end()) return "";
  std::vector<std::string> words{
      *git, "-C",           std::move(folder), "config",
      "-z", "--show-scope", "--get-regexp",    "^(user\\.name|user\\.email|core\\.excludesfile)$"};
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  const base::Fd output = base::memory_file("");
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t pid = 0;
  const int os_error = ::posix_spawn(&pid, argv[0], &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (os_error != 0) return "";
  if (const base::Fd process = base::open_pidfd(pid)) {
    pollfd ended{process.get(), POLLIN, 0};
    while (::poll(&ended, 1, kTimeoutMs) < 0 && errno == EINTR) {
    }
    base::signal_pidfd(process.get(), SIGKILL);
  }
  ::waitpid(pid, nullptr, 0);
  return base::read_all(output.get(), "git's settings");
}

/// As valid text, which is all that a request can hold.
std::string as_text(std::string_view bytes) {
  std::string text;
  base::append_valid_utf8(text, bytes);
  return text;
}

/// Without these patterns, `git add` in the sandbox would take the secrets that it leaves out on the host.
std::optional<std::string> ignored_patterns(fs::path file, const std::string& workspace) {
  const fs::path home = base::environment_value("HOME").value_or("");
  if (file.empty())
    file = fs::path(base::environment_value("XDG_CONFIG_HOME").value_or(home / ".config")) / "git/ignore";
  if (file.native().starts_with("~/")) file = home / file.native().substr(2);
  // A command could turn a link in the workspace to any other file.
  if (!file.is_absolute() || passes_through(file, workspace)) return std::nullopt;
  const std::string text =
      as_text(start_of(file, base::kMaxGitIgnoreBytes / 3));  // An invalid byte becomes three.
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace

CallerTools find_git_settings(const std::string& workspace) {
  constexpr std::size_t kLongest = 1024;
  std::map<std::string, std::string> settings;
  // Each is a scope, and then a key, a newline and a value. The last of a key counts.
  const std::vector<std::string> entries = base::split(ask_git(workspace.empty() ? "/" : workspace), '\0');
  for (std::size_t index = 1; index < entries.size(); index += 2) {
    const std::string& entry = entries[index];
    const std::size_t end = entry.find('\n');
    // A repository's own settings are in the sandbox anyway, and must not choose a file to read.
    const bool is_callers = entries[index - 1] == "global" || entries[index - 1] == "system";
    if (is_callers && end != std::string::npos) settings[entry.substr(0, end)] = entry.substr(end + 1);
  }
  const auto setting = [&](const char* variable, const char* key) -> std::optional<std::string> {
    const std::string value = base::environment_value(variable).value_or(settings[key]);
    return value.empty() ? std::nullopt : std::optional(as_text(value.substr(0, kLongest)));
  };
  settings.try_emplace("user.email", base::environment_value("EMAIL").value_or(""));
  return {.git_name = setting("GIT_AUTHOR_NAME", "user.name"),
          .git_email = setting("GIT_AUTHOR_EMAIL", "user.email"),
          .git_ignore = ignored_patterns(settings["core.excludesfile"], workspace)};
}

}  // namespace pinfold::detail
