#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/outcome.hpp"
#include "clients/cli/raw_mode.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

/// Shared with threads that may outlive `run`.
struct Interruption {
  std::atomic<int> signal = 0;
  std::atomic<bool> asking = false;
  RawMode terminal;
};

bool stdin_is_null() {
  struct stat status{};
  return ::fstat(STDIN_FILENO, &status) != 0 || (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3));
}

void forward_stdin(Execution execution, bool tty, const std::shared_ptr<Interruption>& interruption) {
  try {
    // Read nothing until the command has started: the terminal may be needed for a question.
    if (!execution.write_stdin("")) return;
    if (tty) interruption->terminal.enter();
    try {
      for (std::string bytes; !(bytes = read_stdin()).empty();) {
        if (!execution.write_stdin(bytes)) return;
      }
    } catch (const base::Failure& failure) {
      if (failure.os_error() != EIO)
        say(failure.what());  // That is what a background job gets from its terminal.
    }
    execution.close_stdin();
  } catch (const Error&) {
    return;  // The connection is gone, which the main thread reports.
  }
}

/// The first signal cancels. A second, or a result that does not come, just leaves: closing cancels too.
void cancel_on_signal(sigset_t signals, Execution execution,
                      const std::shared_ptr<Interruption>& interruption) {
  int signal = 0;
  ::sigwait(&signals, &signal);
  interruption->signal = signal;
  if (!interruption->asking) {
    std::thread([execution]() mutable {
      try {
        execution.cancel();
      } catch (const Error&) {
        return;  // The connection is gone, and the command with it.
      }
    }).detach();
    const timespec patience{.tv_sec = 4};
    ::sigtimedwait(&signals, nullptr, &patience);
  }
  interruption->terminal.leave(true);
  ::_exit(kSignalBase + signal);
}

void forward_resizes(sigset_t signals, Execution execution) {
  try {
    for (int signal = 0; ::sigwait(&signals, &signal) == 0;) {
      if (const auto size = own_terminals_size()) execution.resize(*size);
    }
  } catch (const Error&) {
    return;  // The connection is gone, which the main thread reports.
  }
}

/// Blocks them, in this thread and all that it starts.
sigset_t blocking(std::initializer_list<int> signals, sigset_t set = {}) {
  for (const int signal : signals) sigaddset(&set, signal);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

std::string program_of(const ExecRequest& request) {
  if (request.code) return request.interpreter.value_or("the interpreter");
  return request.argv.empty() ? request.shell.value_or("the shell") : request.argv[0];
}

/// One line for all, as the limits usually share their cause.
void warn(const ExecResult& result) {
  if (result.warnings.empty()) return;
  std::vector<std::string_view> dropped;
  if (!result.enforced.limits.cpus) dropped.emplace_back("CPU");
  if (!result.enforced.limits.memory_bytes) dropped.emplace_back("memory");
  if (!result.enforced.limits.pids) dropped.emplace_back("pid");
  say(fmt::format(
      "warning: the default {} limits are not enforced on this host; `pinfold doctor` has the remedy",
      fmt::join(dropped, ", ")));
}

}  // namespace

int run(const ClientOptions& where, RunOptions options) {
  ExecRequest& request = options.request;
  request.stdin_open = !options.no_stdin && !request.context && !stdin_is_null();
  const auto interruption = std::make_shared<Interruption>();
  ExecCallbacks callbacks = approval_callbacks(options.yes);
  callbacks.on_approval = [&](const ApprovalRequest& approval) {
    interruption->asking = !options.yes;
    const bool approved = options.yes || ask_on_terminal(approval);
    interruption->asking = false;
    return approved;
  };
  if (!options.json) {
    // All of it is passed through, so none need be kept.
    request.capture.head_bytes = request.capture.tail_bytes = 0;
    callbacks.on_output = [&](Stream stream, std::string_view bytes) {
      if (request.tty) interruption->terminal.follow(bytes);
      write_fully(stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO, bytes);
    };
  }

  sigset_t signals = take_over_signals();
  const sigset_t resizes = blocking({SIGWINCH});
  if (request.tty) {
    // These too would leave the terminal raw.
    signals = blocking({SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGIO, SIGPWR}, signals);
    request.tty_size = own_terminals_size();
  }
  const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { interruption->terminal.leave(true); });
  Client client(where);
  Execution execution = client.start(request, callbacks);
  // These threads block in calls that cannot be interrupted, and end with the process.
  std::thread(cancel_on_signal, signals, execution, interruption).detach();
  if (request.stdin_open) std::thread(forward_stdin, execution, request.tty, interruption).detach();
  if (request.tty) std::thread(forward_resizes, resizes, execution).detach();
  try {
    const ExecResult result = execution.wait();
    interruption->terminal.leave(result.status != Status::kExited);
    warn(result);
    if (options.json) {
      write_fully(STDOUT_FILENO, result.json + "\n");
    } else {
      explain(result, program_of(request));
    }
    return exit_code_of(result, interruption->signal);
  } catch (const base::Failure& failure) {
    if (failure.os_error() == EPIPE) return kSignalBase + SIGPIPE;  // As in `pinfold run -- yes | head`.
    throw;
  }
}

}  // namespace pinfold::cli
