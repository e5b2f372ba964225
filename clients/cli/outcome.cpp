#include "clients/cli/outcome.hpp"

#include <csignal>

#include <fmt/format.h>

#include "clients/cli/parser.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

constexpr int kTimedOut = 124;
constexpr int kCannotRun = 126;
constexpr int kNoSuchProgram = 127;

void explain_refusal(const NetworkRefusal& refusal) {
  const auto& [host, port, reason] = refusal;
  say(fmt::format("the network refused {}: {}", host.empty() ? "a request" : fmt::format("{}:{}", host, port),
                  reason));
}

const char* hint_for_start(const ExecResult& result) {
  if (result.os_error != "ENOENT") return "";
  return result.backend == Backend::kNamespace ? " (it or its #! interpreter is missing; a sandbox sees the "
                                                 "system folders, the workspace and each --ro path)"
                                               : " (it or its #! interpreter is missing)";
}

}  // namespace

void explain(const ExecResult& result, const std::string& program) {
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

int exit_code_of(const ExecResult& result, int own_signal) {
  switch (result.status) {
    case Status::kExited:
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

}  // namespace pinfold::cli
