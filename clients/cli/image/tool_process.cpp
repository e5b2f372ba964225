#include "clients/cli/image/tool_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::image {
namespace {

constexpr int kCannotStart = 127;
/// Buildah needs a moment to take down a step's container and network.
constexpr std::chrono::seconds kGrace{3};

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

int exit_code_of(pid_t child) {
  int status = 0;
  base::check(TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)), "wait for a tool");
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/// Reaps those that have ended, and returns whether any is left.
bool has_children() {
  pid_t reaped = 0;
  while ((reaped = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return reaped == 0;
}

/// Returns whether it found any. What they had started then becomes this process's in turn.
bool kill_children() {
  bool found = false;
  for (const std::string& name : base::list_folder(base::open_at(AT_FDCWD, "/proc", O_RDONLY).get())) {
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const pid_t pid = std::stoi(name);
    siginfo_t ended{};
    // Only a parent can wait, and until it has reaped the child, the id cannot come to mean another process.
    const bool is_child = ::waitid(P_PID, static_cast<id_t>(pid), &ended, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (!is_child || ::kill(pid, SIGKILL) != 0) continue;
    ::waitpid(pid, nullptr, 0);
    found = true;
  }
  return found;
}

void end_all(pid_t tool) {
  ::kill(tool, SIGTERM);
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  while (has_children() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  while (kill_children()) {
  }
}

[[noreturn]] void become_tool(std::vector<std::string>& argv, std::vector<std::string>& environment) {
  base::reset_signal_actions();
  base::set_all_signals_blocked(false);
  ::execve(argv.front().c_str(), pointers_to(argv).data(), pointers_to(environment).data());
  throw base::Failure(errno, "start", argv.front());
}

/// Returns the tool's exit code.
int reap(std::vector<std::string>& argv, std::vector<std::string>& environment, int lifeline) {
  base::set_all_signals_blocked(true);
  base::check(::setsid(), "setsid");
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  const pid_t tool = base::check(::fork(), "start", argv.front());
  if (tool == 0) become_tool(argv, environment);
  const base::Fd ended = base::open_pidfd(tool);
  std::array<pollfd, 2> watched{{{ended.get(), POLLIN, 0}, {lifeline, POLLIN, 0}}};
  base::check(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), -1)), "wait for", argv.front());
  // What a tool leaves when it ends by itself is meant to stay, as Podman's process that holds its namespaces
  // is.
  if (watched[1].revents == 0) return exit_code_of(tool);
  end_all(tool);
  return 128 + SIGTERM;
}

}  // namespace

ToolProcess::ToolProcess(std::vector<std::string> argv, std::vector<std::string> environment, int output,
                         int errors) {
  std::array<int, 2> ends{};
  base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  const base::Fd watched(ends[0]);
  lifeline_.reset(ends[1]);
  const base::Fd nothing = base::open_at(AT_FDCWD, "/dev/null", O_RDONLY);
  (void)std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, there would be no exit status to wait for.
  reaper_ = base::check(::fork(), "start", argv.front());
  if (reaper_ != 0) {
    pidfd_ = base::open_pidfd(reaper_);
    return;
  }
  // No exception may leave here, as it would unwind the parent's objects in this copy of them.
  try {
    lifeline_.reset();
    int number = 0;
    for (const int fd : {nothing.get(), output, errors}) base::check(::dup2(fd, number++), "dup2");
    ::_exit(reap(argv, environment, watched.get()));
  } catch (const std::exception& error) {
    base::log_error(error.what());
    ::_exit(kCannotStart);
  }
}

ToolProcess::~ToolProcess() {
  lifeline_.reset();
  if (reaper_ != 0) TEMP_FAILURE_RETRY(::waitpid(reaper_, nullptr, 0));
}

int ToolProcess::wait() { return exit_code_of(std::exchange(reaper_, 0)); }

}  // namespace pinfold::image
