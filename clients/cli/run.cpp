// `pinfold run`: runs one command as if it were this process, with its streams, signals and exit code.

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

constexpr int kSignalBase = 128;
constexpr int kTimedOut = 124;
constexpr int kCannotRun = 126;
constexpr int kNoSuchProgram = 127;

void explain_refusal(const NetworkRefusal& refusal) {
  const auto& [host, port, reason] = refusal;
  say(fmt::format("the network refused {}: {}", host.empty() ? "a request" : base::server_text(host, port),
                  reason));
}

const char* hint_for_start(const ExecResult& result) {
  if (result.os_error != "ENOENT") return "";
  return result.backend == Backend::kNamespace ? " (it or its #! interpreter is missing; a sandbox sees the "
                                                 "system folders, the workspace and each --ro path)"
                                               : " (it or its #! interpreter is missing)";
}

/// Says on stderr what the exit code alone would not.
void explain(const ExecResult& result, const std::string& program) {
  for (const CodeOutput& output : result.outputs) {
    say(output.artifact ? fmt::format("{} (artifact {}):", output.type, output.artifact->id)
                        : output.type + ":");
    for (const std::string& line : base::split(output.text, '\n')) say("  " + line);
  }
  if (result.result) say("result: " + *result.result);
  if (result.result_error) say(*result.result_error);
  if (result.context && result.context->lost) say("the context has ended");
  if (result.status == Status::kStartFailed) {
    say(fmt::format("cannot start {}: {}{}", program, result.os_error.value_or(""), hint_for_start(result)));
  } else if (result.status != Status::kExited && result.status != Status::kSignalled) {
    say(result.body.substr(0, result.body.find('\n')));
  }
  for (const NetworkRefusal& refusal : result.network_refusals) explain_refusal(refusal);
  for (const std::string& notice : result.notices) say(notice);
  for (const std::string& limit : result.limits_hit)
    say(fmt::format("the {0} limit was hit (see --{0})", limit == "file_size" ? "file-size" : limit));
  for (const StreamResult* stream : {&result.stdout_stream, &result.stderr_stream}) {
    if (stream->artifact)
      say(fmt::format("{} is saved as artifact {}", stream->artifact->name, stream->artifact->id));
    if (stream->artifact_error) say("output was not saved whole: " + *stream->artifact_error);
  }
}

/// Returns the code that a shell would give. `own_signal` is the one that made us cancel the command.
int exit_code_of(const ExecResult& result, int own_signal) {
  switch (result.status) {
    case Status::kExited:
      // Its changes could not be kept.
      if (result.exit_code == 0 && result.error_code) return kOwnFailure;
      return result.exit_code.value_or(kOwnFailure);
    case Status::kSignalled:
      return kSignalBase + result.signal.value_or(0);
    case Status::kOutOfMemory:
      return kSignalBase + SIGKILL;
    case Status::kTimedOut:
      return kTimedOut;
    case Status::kStartFailed:
      return result.os_error == "ENOENT" ? kNoSuchProgram : kCannotRun;
    case Status::kCancelled:
      return own_signal != 0 ? kSignalBase + own_signal : kOwnFailure;
    default:
      return kOwnFailure;
  }
}

/// This is shared with threads that may outlive `run`.
struct Interruption {
  std::atomic<int> signal = 0;
  std::atomic<bool> asking = false;
  RawMode terminal;
  SharedInput input;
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
      for (std::string bytes; !(bytes = interruption->input.read()).empty();) {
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
    const timespec timeout{.tv_sec = 4};
    ::sigtimedwait(&signals, nullptr, &timeout);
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

/// Adds the signals to `set`, and blocks that in this thread and all that it starts.
sigset_t block_signals(std::initializer_list<int> signals, sigset_t set = {}) {
  for (const int signal : signals) sigaddset(&set, signal);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

std::string program_of(const ExecRequest& request) {
  if (request.code) return request.interpreter.value_or("the interpreter");
  if (!request.command && request.argv.empty()) return "the program";
  return request.argv.empty() ? request.shell.value_or("the shell") : request.argv[0];
}

/// One line covers the limits that need a cgroup, as those usually share their cause.
void warn(const ExecResult& result) {
  bool lacks_cgroup = false;
  for (const std::string& warning : result.warnings) {
    if (warning.starts_with("limits.disk_bytes")) {
      say("warning: " + warning);
    } else {
      lacks_cgroup = true;
    }
  }
  if (!lacks_cgroup) return;
  std::vector<std::string_view> dropped;
  if (!result.enforced.limits.cpus) dropped.emplace_back("CPU");
  if (!result.enforced.limits.memory_bytes) dropped.emplace_back("memory");
  if (!result.enforced.limits.pids) dropped.emplace_back("pid");
  say(fmt::format(
      "warning: the default {} limits are not enforced on this host; `pinfold doctor` has the remedy",
      fmt::join(dropped, ", ")));
}

}  // namespace

int report(const ExecResult& result, const ClientOptions& where, const RunOptions& options, int own_signal) {
  if (options.json) {
    write_fully(STDOUT_FILENO, result.json + "\n");
  } else {
    explain(result, program_of(options.request));
    say_changes(result.changes, options.request.workspace_mode, where, result.notices);
  }
  return exit_code_of(result, own_signal);
}

int run_detached(const ClientOptions& where, RunOptions options) {
  options.request.stdin_open = !options.no_stdin;
  const std::string id = Client(where).detach(options.request, approval_callbacks(options.yes)).id();
  if (options.json) {
    print_json({{"id", id}});
  } else {
    write_fully(STDOUT_FILENO, id + "\n");
  }
  return 0;
}

int run(const ClientOptions& where, RunOptions options) {
  ExecRequest& request = options.request;
  request.stdin_open = !options.no_stdin && !request.context && !stdin_is_null();
  const auto interruption = std::make_shared<Interruption>();
  ExecCallbacks callbacks = approval_callbacks(options.yes);
  callbacks.on_approval = [&](const ApprovalRequest& approval) {
    if (approval.method == "changes.apply") {
      // This question comes once the command has ended, and its answer must not go where the command's input
      // did.
      interruption->input.take_back();
      interruption->terminal.leave(true);
    }
    interruption->asking = !options.yes;
    const bool approved = options.yes || ask_on_terminal(approval);
    interruption->asking = false;
    return approved;
  };
  if (!options.json) {
    // All of it is passed through, so none need be kept.
    request.capture.head_bytes = request.capture.tail_bytes = 0;
    callbacks.on_output = [&](Stream stream, std::string_view bytes) {
      if (request.tty) interruption->terminal.on_output(bytes);
      write_fully(stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO, bytes);
    };
  }

  sigset_t signals = take_over_signals();
  const sigset_t resizes = block_signals({SIGWINCH});
  if (request.tty) {
    // These too would leave the terminal raw.
    signals = block_signals({SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGIO, SIGPWR}, signals);
    request.tty_size = own_terminals_size();
  }
  const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { interruption->terminal.leave(true); });
  Forwarder forwarder(options.ports);
  Client client(where);
  Execution execution = client.start(request, callbacks);
  forwarder.start([execution](std::uint16_t port) { return Execution(execution).open_port(port); });
  // These threads block in calls that cannot be interrupted, and end with the process.
  std::thread(cancel_on_signal, signals, execution, interruption).detach();
  if (request.stdin_open) std::thread(forward_stdin, execution, request.tty, interruption).detach();
  if (request.tty) std::thread(forward_resizes, resizes, execution).detach();
  try {
    const ExecResult result = execution.wait();
    interruption->terminal.leave(result.status != Status::kExited);
    forwarder.drain();
    warn(result);
    return report(result, where, options, interruption->signal);
  } catch (const base::Failure& failure) {
    // The reader has gone, as in `pinfold run -- yes | head`.
    if (failure.os_error() == EPIPE) return kSignalBase + SIGPIPE;
    throw;
  }
}

}  // namespace pinfold::cli
