#include "clients/cli/image/tools.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "clients/cli/image/progress.hpp"
#include "clients/cli/image/tool_process.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::image {
namespace {

constexpr std::size_t kKeptLines = 20;
constexpr std::size_t kMaxLineBytes = 4096;
/// Only manifests and ids are collected, and registries refuse a manifest over 4 MiB.
constexpr std::size_t kMaxOutputBytes = 8 << 20;
constexpr int kTickMilliseconds = 100;

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
    reader.reset(ends[0]);
    writer.reset(ends[1]);
    ::fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  }

  /// Returns what is there now. At the end, it closes the reader.
  std::string read() {
    std::string bytes(64 << 10, '\0');
    const ssize_t count = reader ? ::read(reader.get(), bytes.data(), bytes.size()) : 0;
    if (count == 0) reader.reset();
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    return bytes;
  }

  base::Fd reader;
  base::Fd writer;
};

/// Skopeo and buildah log as `time="…" level=fatal msg="…"`, of which only the message helps.
std::string logged_message(const std::string& line) {
  constexpr std::string_view kMessage = " msg=\"";
  const std::size_t start = line.find(kMessage);
  if (!line.starts_with("time=\"") || start == std::string::npos) return line;
  std::string message;
  for (std::size_t at = start + kMessage.size(); at < line.size() && line[at] != '"'; ++at) {
    const bool is_escape = line[at] == '\\' && at + 1 < line.size();
    if (is_escape) ++at;
    message += is_escape && (line[at] == 'n' || line[at] == 't') ? ' ' : line[at];
  }
  return message;
}

/// Cuts a tool's messages into lines of bounded length, and keeps the last ones.
class Messages {
 public:
  Messages(const ToolRun& run, ToolOutcome& outcome) : run_(run), outcome_(outcome) {}

  void add(std::string_view bytes) {
    for (const char byte : bytes) {
      const bool ends_line = byte == '\n' || byte == '\r';
      if (!ends_line) unfinished_ += byte;
      if (ends_line || unfinished_.size() == kMaxLineBytes) end_line();
    }
  }

  void end_line() {
    if (unfinished_.empty()) return;
    const std::string line = logged_message(std::exchange(unfinished_, {}));
    if (run_.on_line) run_.on_line(line);
    outcome_.last_lines.push_back(readable(line));
    if (outcome_.last_lines.size() > kKeptLines) outcome_.last_lines.pop_front();
  }

 private:
  const ToolRun& run_;
  ToolOutcome& outcome_;
  std::string unfinished_;
};

/// The tools look for passwords in $XDG_RUNTIME_DIR, or else in /run/containers/UID. They fail outright if
/// that is closed to this user, as the second is once root has used them.
bool runtime_folder_is_closed() {
  const std::string folder =
      base::environment_value("XDG_RUNTIME_DIR").value_or("/run/containers/" + std::to_string(::getuid()));
  return ::access(folder.c_str(), W_OK | X_OK) != 0;
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::optional<std::string> find_tool(const std::string& name, bool sbin) {
  const std::string path = base::environment_value("PATH").value_or(base::kSystemPath);
  for (const std::string& folder : base::split(path + (sbin ? ":/usr/local/sbin:/usr/sbin" : ""), ':')) {
    // A relative entry could find a program in the folder that is being built.
    std::string program = fmt::format("{}/{}", folder, name);
    if (folder.starts_with('/') && ::access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

std::string need_tool(const std::string& name, std::string_view purpose) {
  if (auto found = find_tool(name)) return std::move(*found);
  throw Error(ErrorCode::kCommandUnavailable,
              fmt::format("{} needs {}, which is not in PATH: install the Debian package {}", purpose, name,
                          name == "docker" ? "docker.io" : name));
}

bool ToolOutcome::mentions(std::initializer_list<std::string_view> phrases) const {
  return std::ranges::any_of(last_lines, [phrases](const std::string& line) {
    return std::ranges::any_of(
        phrases, [&line](std::string_view phrase) { return line.find(phrase) != std::string::npos; });
  });
}

Error ToolOutcome::error(ErrorCode code, const std::string& what, std::string_view remedy) const {
  std::string message = readable(what) + (last_lines.empty() ? "" : ":");
  for (const std::string& line : last_lines) message.append("\n  ").append(line);
  if (!remedy.empty()) message.append("\n").append(remedy);
  return {code, message};
}

Tools::Tools(bool watch_stdout) : watch_stdout_(watch_stdout) {
  ::pthread_sigmask(SIG_BLOCK, nullptr, &old_mask_);
  const sigset_t cancelling = cli::take_over_signals();
  signals_.reset(base::check(::signalfd(-1, &cancelling, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
  scratch_.emplace();
  set_variable("TMPDIR", scratch_->path());
}

Tools::~Tools() {
  scratch_.reset();
  ::pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
}

void Tools::stand_in_for_runtime_folder() {
  if (::geteuid() != 0 && runtime_folder_is_closed()) set_variable("XDG_RUNTIME_DIR", scratch_->path());
}

Words Tools::environment() const {
  Words entries;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables_.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables_) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

ToolOutcome Tools::run(const ToolRun& run) {
  throw_if_interrupted();
  Pipe output;
  Pipe errors;
  const int piped_output = run.on_line ? errors.writer.get() : output.writer.get();
  ToolProcess tool(run.argv, environment(), run.output_file >= 0 ? run.output_file : piped_output,
                   errors.writer.get());
  output.writer.reset();
  errors.writer.reset();

  ToolOutcome outcome;
  Messages messages(run, outcome);
  const auto read_both = [&] {
    const std::string more_output = output.read();
    const std::string more_errors = errors.read();
    if (outcome.output.append(more_output).size() > kMaxOutputBytes)
      throw Error(ErrorCode::kTooLarge, run.argv.front() + " printed more than a manifest can hold");
    messages.add(more_errors);
    return !more_output.empty() || !more_errors.empty();
  };
  for (bool running = true; running;) {
    std::array<pollfd, 4> watched{{{tool.ended(), POLLIN, 0},
                                   {signals_.get(), POLLIN, 0},
                                   {output.reader.get(), POLLIN, 0},
                                   {errors.reader.get(), POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), kTickMilliseconds);
    throw_if_interrupted();
    // A helper that outlives the tool may hold the pipes open, so their end is not waited for.
    running = read_both() || watched[0].revents == 0;
    if (run.on_tick) run.on_tick();
  }
  messages.end_line();
  const int exit_code = tool.wait();
  outcome.ok = exit_code == 0;
  if (!outcome.ok && outcome.last_lines.empty())
    outcome.last_lines.push_back(fmt::format("It said nothing, and its exit code is {}.", exit_code));
  return outcome;
}

void Tools::throw_if_interrupted() {
  signalfd_siginfo received{};
  if (::read(signals_.get(), &received, sizeof received) > 0)
    throw Interrupted{static_cast<int>(received.ssi_signo)};
  pollfd reader{STDOUT_FILENO, 0, 0};
  if (!watch_stdout_ || ::poll(&reader, 1, 0) <= 0) return;
  watch_stdout_ = false;  // Clearing up may take another tool.
  throw Interrupted{SIGPIPE};
}

}  // namespace pinfold::image
