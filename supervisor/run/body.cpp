#include "supervisor/run/body.hpp"

#include <cstring>

#include <fmt/format.h>

#include "base/hosts.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "supervisor/run/plain_text.hpp"

namespace pinfold::supervisor {
namespace {

std::string status_line(const ExecResult& result) {
  const std::string_view early = result.started ? "" : " before it started";
  switch (result.status) {
    case Status::kExited:
      return fmt::format("exited with code {}", result.exit_code.value_or(0));
    case Status::kSignalled: {
      const char* name = ::sigabbrev_np(result.signal.value_or(0));
      return fmt::format("signalled with {}{}", result.signal.value_or(0),
                         name != nullptr ? fmt::format(" (SIG{})", name) : "");
    }
    case Status::kStartFailed:
      return fmt::format("start_failed: the program could not be started ({})", result.os_error.value_or(""));
    case Status::kTimedOut:
      return fmt::format("timed_out{} (deadline from {})",
                         result.started ? fmt::format(" after {:.1f} s", result.duration_seconds) : early,
                         name_of(result.deadline_source));
    case Status::kOutOfMemory:
      return "out_of_memory: the kernel killed it";
    case Status::kCancelled:
      return fmt::format("cancelled{}", early);
    case Status::kEnvironmentInterrupted:
      return fmt::format("environment_interrupted{}: its sandbox was stopped or lost", early);
    case Status::kOutcomeUnknown:
    case Status::kUnrecognised:
      break;
  }
  return "outcome_unknown: it may or may not have run";
}

std::string limit_line(const std::string& name, const Limits& limits) {
  if (name == "file_size")
    return fmt::format("Limit hit: file_size ({}).\n", base::format_size(limits.file_bytes.value_or(0)));
  if (name == "disk")
    return fmt::format("Limit hit: disk ({}).\n", base::format_size(limits.disk_bytes.value_or(0)));
  if (name == "pids") {
    return fmt::format("Limit hit: pids{}; a process or thread could not be started.\n",
                       limits.pids ? fmt::format(" ({})", *limits.pids) : "");
  }
  return fmt::format(
      "Limit hit: memory{}; a process was killed.\n",
      limits.memory_bytes ? fmt::format(" ({})", base::format_size(*limits.memory_bytes)) : "");
}

void add_stream(Body& body, std::string_view name, const StreamResult& stream, const Captured& captured) {
  if (stream.dropped_bytes > 0) {
    std::string fate = " and are lost";
    if (stream.artifact) {
      fate = fmt::format("; {} is saved as artifact {}",
                         stream.artifact->bytes == stream.bytes
                             ? "the whole stream"
                             : fmt::format("only the stream's start, {} bytes,", stream.artifact->bytes),
                         stream.artifact->id);
    }
    body.summary += fmt::format("Capture: {} of {} bytes of {} were dropped from the middle{}.\n",
                                stream.dropped_bytes, stream.bytes, name, fate);
  }
  if (stream.bytes == 0) return;
  // Each side is cleaned alone, so that nothing in the head can redraw or swallow the marker.
  body.output += fmt::format("{}:\n{}{}{}", name, plain_text(captured.head),
                             stream.dropped_bytes > 0 ? gap_marker(stream.dropped_bytes) : "",
                             plain_text(captured.tail));
  if (!body.output.ends_with('\n')) body.output += '\n';
}

void add_output(Body& body, const CodeOutput& output) {
  std::string fate;
  if (output.artifact) fate = fmt::format(" (saved whole as artifact {})", output.artifact->id);
  if (output.artifact_error) fate = fmt::format(" (it could not be saved: {})", *output.artifact_error);
  body.output += fmt::format("{}{}:\n{}\n", output.type == "text" ? "output" : output.type, fate,
                             plain_text(output.text));
}

}  // namespace

Body render_body(const ExecResult& result, const Captured& out, const Captured& err) {
  Body body{.summary = "Status: " + status_line(result) + "\n"};
  for (const std::string& limit : result.limits_hit)
    body.summary += limit_line(limit, result.enforced.limits);
  for (const auto& [host, port, reason] : result.network_refusals)
    body.summary += fmt::format("Network refused{}: {}.\n",
                                host.empty() ? "" : " " + base::server_text(host, port), plain_text(reason));
  for (const std::string& notice : result.notices) body.summary += fmt::format("Notice: {}\n", notice);
  add_stream(body, "stdout", result.stdout_stream, out);
  add_stream(body, "stderr", result.stderr_stream, err);
  for (const CodeOutput& output : result.outputs) add_output(body, output);
  if (result.result) body.output += fmt::format("result:\n{}\n", plain_text(*result.result));
  if (result.result_error) body.summary += fmt::format("Result: {}.\n", plain_text(*result.result_error));
  if (result.context && (result.context->lost || result.status != Status::kExited)) {
    body.summary += result.context->lost ? "Context: lost; the next call starts with no variables.\n"
                                         : "Context: kept, with its variables.\n";
  } else if (result.context && result.context->fresh) {
    body.summary += "Context: new; it had no variables from earlier calls.\n";
  }
  return body;
}

std::string preview(const Body& body, std::uint64_t preview_chars, const ExecResult& result) {
  const std::size_t chars = base::count_chars(body.output);
  if (chars <= preview_chars) return body.whole();
  const std::string where =
      result.artifact
          ? fmt::format("the whole body is saved as artifact {}", result.artifact->id)
          : fmt::format("the whole body could not be saved: {}", result.artifact_error.value_or(""));
  return fmt::format(
      "{}Preview: the head and tail of {} characters follow; {}.\n{}\n[... {} characters not shown ...]\n{}",
      body.summary, chars, where, base::first_chars(body.output, preview_chars / 2), chars - preview_chars,
      base::last_chars(body.output, preview_chars - (preview_chars / 2)));
}

}  // namespace pinfold::supervisor
