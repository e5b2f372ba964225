#include "clients/cpp/git_identity.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"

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
  std::vector<std::string> words{*git, "-C",           std::move(folder),      "config",
                                 "-z", "--get-regexp", "^user\\.(name|email)$"};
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

}  // namespace

void find_git_identity(const std::string& folder, CallerTools& tools) {
  constexpr std::size_t kLongest = 1024;
  tools.git_email = base::environment_value("EMAIL");
  // Each entry is a key, a newline and a value. The last of a key counts.
  for (const std::string& entry : base::split(ask_git(folder), '\0')) {
    const std::size_t end = entry.find('\n');
    if (end != std::string::npos && entry.size() < kLongest)
      (entry.starts_with("user.name") ? tools.git_name : tools.git_email) = entry.substr(end + 1);
  }
  if (auto name = base::environment_value("GIT_AUTHOR_NAME")) tools.git_name = std::move(name);
  if (auto email = base::environment_value("GIT_AUTHOR_EMAIL")) tools.git_email = std::move(email);
}

}  // namespace pinfold::detail
