#include "supervisor/run/spawn.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <vector>

#include <climits>
#include <fmt/format.h>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "policy/caller_tools.hpp"
#include "policy/rules.hpp"
#include "supervisor/run/obstacles.hpp"

namespace pinfold::supervisor {
namespace {

/// The kernel takes no argument of 128 KiB.
constexpr std::size_t kLongestInlineScript = 100'000;

}  // namespace

SpawnFiles command_files(const policy::Plan& plan, const base::Filter& deny_writes) {
  const ExecRequest& request = plan.request;
  if (!request.command) return program_files(plan, deny_writes, {.argv = request.argv}, "");
  const bool like_sh = policy::is_like_sh(request.shell.value());
  const bool in_file = like_sh && request.command->size() > kLongestInlineScript;
  init::Program program{.argv = {*request.shell, "-c", in_file ? ". /dev/fd/3" : *request.command}};
  if (like_sh && program.argv[2].find_first_of("-+") == 0)
    program.argv.insert(program.argv.begin() + 2, "--");
  if (request.shell == policy::kAutoShell) {
    program.argv[0] = policy::kDefaultShell;
    program.preferred = {"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"};
  }
  // The shell has opened the script anew by the time it closes the descriptor. That is done on the first
  // line, so that line numbers stay true.
  return program_files(plan, deny_writes, std::move(program),
                       in_file ? "exec 3<&-; " + *request.command : "");
}

SpawnFiles program_files(const policy::Plan& plan, const base::Filter& deny_writes, init::Program program,
                         std::string_view script) {
  program.file_bytes = plan.limits.file_bytes;
  for (auto& [path, text] : policy::git_files_of(plan))
    program.home_files.push_back({std::move(path), std::move(text)});
  for (const auto& [name, value] : plan.request.env) program.env.push_back(fmt::format("{}={}", name, value));
  if (plan.writes == Writes::kDeny) program.deny_writes = deny_writes;
  SpawnFiles files{base::memory_file(base::encode(program))};
  if (!script.empty()) files.script = base::memory_file(script);
  return files;
}

init::TaskLocation location_of(const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  const bool native = !plan.traits().isolates;
  init::TaskLocation location{.user = request.user.value_or(""),
                              .cwd = request.cwd.value_or(""),
                              .native = native,
                              .temporary_workspace = native && !request.workspace && !plan.lasting};
  // A value that is cut here is still too long for a path.
  if (const auto home = request.env.find("HOME"); home != request.env.end())
    location.home = home->second.substr(0, PATH_MAX);
  if (request.workspace && !native)
    location.host_workspace = std::filesystem::path(*request.workspace).lexically_normal();
  if (const auto& tools = request.caller_tools; tools && tools->umask) location.umask = *tools->umask;
  return location;
}

std::optional<Pipes> spawn_on(InitLink& init, const policy::Plan& plan, SpawnFiles files,
                              const SpawnOptions& options, base::Fd channel) {
  const ExecRequest& request = plan.request;
  init::Spawn message{.location = location_of(plan),
                      .has_stdin = !request.tty && (request.stdin_data || request.stdin_open),
                      .has_script = static_cast<bool>(files.script),
                      .has_channel = static_cast<bool>(channel),
                      .has_template = files.template_image != nullptr,
                      .deadline = options.deadline,
                      .watchlist = watchlist_for(plan),
                      .most_allocated = options.most_allocated,
                      .no_growth = options.no_growth,
                      .no_allocation = options.no_allocation};
  Pipes ours;
  Pipes theirs;
  if (request.tty) message.terminal = {options.tty_size.rows, options.tty_size.columns};
  if (!request.tty) std::tie(ours.output, theirs.output) = make_pipe();
  if (!request.tty && !request.merge_streams) std::tie(ours.errors, theirs.errors) = make_pipe();
  if (message.has_stdin) std::tie(theirs.input, ours.input) = make_pipe();
  std::vector<int> fds{
      files.program.get(), theirs.output.get(), (request.merge_streams ? theirs.output : theirs.errors).get(),
      theirs.input.get(),  files.script.get(),  channel.get()};
  if (files.template_image) fds.push_back(files.template_image->get());
  std::erase(fds, -1);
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
