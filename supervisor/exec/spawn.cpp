#include "supervisor/exec/spawn.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include <fmt/format.h>

#include "base/files.hpp"
#include "policy/rules.hpp"

namespace pinfold::supervisor {
namespace {

/// The kernel takes no argument of 128 KiB.
constexpr std::size_t kLongestInlineScript = 100'000;

init::Program program_of(const policy::Plan& plan, const SpawnOptions& options, bool script_on_fd) {
  const ExecRequest& request = plan.request;
  init::Program program{.argv = request.argv, .file_bytes = plan.limits.file_bytes};
  if (request.command) {
    program.argv = {request.shell.value(), "-c", script_on_fd ? ". /dev/fd/3" : *request.command};
    if (policy::is_like_sh(*request.shell) && program.argv[2].find_first_of("-+") == 0)
      program.argv.insert(program.argv.begin() + 2, "--");
  }
  if (request.shell == policy::kAutoShell) {
    program.argv[0] = policy::kDefaultShell;
    program.preferred = {"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"};
  }
  if (request.code) program.argv = interpreter_argv(*request.language, *request.interpreter, options.preload);
  for (const auto& [name, value] : request.env) program.env.push_back(fmt::format("{}={}", name, value));
  if (plan.writes == Writes::kDeny) program.deny_writes = options.deny_writes;
  return program;
}

}  // namespace

std::optional<Pipes> spawn_on(InitLink& init, const policy::Plan& plan, const SpawnOptions& options) {
  const ExecRequest& request = plan.request;
  const bool native = plan.backend == Backend::kNative;
  init::Spawn message{
      .place = {.user = request.user.value_or(""),
                .cwd = request.cwd.value_or(""),
                .native = native,
                .temporary_workspace = native && !request.workspace && !options.lasting},
      .has_stdin = !request.tty && (request.stdin_data || request.stdin_open),
      .has_script = request.code || (request.command && request.command->size() > kLongestInlineScript &&
                                     policy::is_like_sh(*request.shell)),
      .has_channel = request.code.has_value(),
      .deadline = options.deadline};
  Pipes ours;
  std::vector<base::Fd> theirs;
  std::vector<int> fds;
  const auto give = [&](base::Fd fd) { fds.push_back(theirs.emplace_back(std::move(fd)).get()); };
  const auto give_output = [&](base::Fd& kept) {
    auto [reader, writer] = make_pipe();
    kept = std::move(reader);
    give(std::move(writer));
  };
  give(base::memory_file(base::encode(program_of(plan, options, message.has_script))));
  if (request.tty) {
    message.terminal = {options.tty_size.rows, options.tty_size.columns};
  } else {
    give_output(ours.output);
    request.merge_streams ? fds.push_back(theirs.back().get()) : give_output(ours.errors);
  }
  if (message.has_stdin) {
    auto [reader, writer] = make_pipe();
    give(std::move(reader));
    ours.input = std::move(writer);
  }
  // The shell has opened the script anew by then. On the same line, so that line numbers stay true.
  if (message.has_script && request.command) give(base::memory_file("exec 3<&-; " + *request.command));
  if (request.code) {
    give(base::memory_file(loader_for(*request.language)));
    give(options.channel->take_other_end());
  }
  if (!init.send(message, fds)) return std::nullopt;
  return ours;
}

std::pair<base::Fd, base::Fd> make_pipe() {
  std::array<int, 2> ends{};
  base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  std::pair<base::Fd, base::Fd> pipe{ends[0], ends[1]};
  base::check(::fchmod(ends[0], 0666), "chmod a pipe");
  return pipe;
}

}  // namespace pinfold::supervisor
