#include "clients/cli/codeact/host_tools.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "pinfold/names.hpp"

namespace pinfold::cli {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxToolOutputBytes = 8 << 20;

struct HostCommand {
  std::vector<std::string> argv;
  std::string folder;
  std::vector<std::string> environment;
  double timeout_seconds = 60;
};

/// The process gets a process group of its own, which ends with this object.
class HostProcess {
 public:
  HostProcess(HostCommand command, const std::string& input) {
    const base::Fd source = base::memory_file(input);
    base::check(::lseek(source.get(), 0, SEEK_SET), "rewind the tool's input");
    std::array<base::Fd, 2> writers;
    for (std::size_t index = 0; index < 2; ++index) {
      std::array<int, 2> ends{};
      base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
      readers_[index] = base::Fd(ends[0]);
      writers[index] = base::Fd(ends[1]);
    }
    const auto pointers_to = [](std::vector<std::string>& words) {
      std::vector<char*> pointers(words.size() + 1);
      std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
      return pointers;
    };
    const std::vector<char*> argv = pointers_to(command.argv);
    posix_spawn_file_actions_t actions{};
    ::posix_spawn_file_actions_init(&actions);
    int number = 0;
    for (const int fd : {source.get(), writers[0].get(), writers[1].get()})
      ::posix_spawn_file_actions_adddup2(&actions, fd, number++);
    ::posix_spawn_file_actions_addchdir_np(&actions, command.folder.c_str());
    posix_spawnattr_t attributes{};
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    const int os_error = ::posix_spawnp(&pid_, argv[0], &actions, &attributes, argv.data(),
                                        pointers_to(command.environment).data());
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&actions);
    if (os_error != 0) throw base::Failure(os_error, "start", command.argv[0]);
    pidfd_ = base::open_pidfd(pid_);
  }
  HostProcess(const HostProcess&) = delete;
  HostProcess& operator=(const HostProcess&) = delete;
  ~HostProcess() { end(); }

  /// Reads for up to 50 ms. Returns false once it has exited and its pipes are empty.
  bool read() {
    std::array<pollfd, 3> watched{
        {{pidfd_.get(), POLLIN, 0}, {readers_[0].get(), POLLIN, 0}, {readers_[1].get(), POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), 50);
    for (std::size_t index = 0; index < 2; ++index) {
      std::array<char, 16 << 10> buffer{};
      const ssize_t count =
          watched[index + 1].revents != 0 ? ::read(readers_[index].get(), buffer.data(), buffer.size()) : -1;
      if (count == 0) readers_[index].reset();
      if (count > 0) output[index].append(buffer.data(), static_cast<std::size_t>(count));
    }
    return watched[0].revents == 0 || watched[1].revents != 0 || watched[2].revents != 0;
  }

  /// Returns its wait status.
  int end() noexcept {
    if (pid_ > 0) {
      ::kill(-pid_, SIGKILL);  // It has not been reaped, so the group is still its own.
      ::waitpid(std::exchange(pid_, 0), &status_, 0);
    }
    return status_;
  }

  std::array<std::string, 2> output;

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  base::Fd pidfd_;
  std::array<base::Fd, 2> readers_;
};

std::string run_tool(const HostCommand& command, const std::string& arguments,
                     const std::atomic<bool>& abandoned) {
  HostProcess process(command, arguments + "\n");
  const auto& [out, err] = process.output;
  const auto until =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(command.timeout_seconds);
  while (process.read()) {
    if (abandoned || std::chrono::steady_clock::now() > until)
      throw std::runtime_error(fmt::format("it did not end in {} s", command.timeout_seconds));
    if (out.size() + err.size() > kMaxToolOutputBytes) throw std::runtime_error("it wrote more than 8 MiB");
  }
  if (const int status = process.end(); status != 0) {
    const std::string& said = err.empty() ? out : err;
    throw std::runtime_error(
        fmt::format("{} {}: {}", WIFEXITED(status) ? "it exited with" : "it got signal",
                    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                    said.substr(said.size() - std::min<std::size_t>(said.size(), 2000))));
  }
  if (json::accept(out)) return out;
  return json(out.substr(0, out.size() - (out.ends_with('\n') ? 1 : 0)))
      .dump(-1, ' ', false, json::error_handler_t::replace);
}

void check_keys(const json& object, std::span<const std::string_view> known) {
  if (!object.is_object()) throw std::runtime_error("it must be an object");
  for (const auto& item : object.items()) {
    if (std::ranges::count(known, item.key()) == 0)
      throw std::runtime_error(fmt::format("'{}' is not one of {}", item.key(), fmt::join(known, ", ")));
  }
}

/// `command` has all but its words and its timeout.
Tool tool_of(const json& entry, const ToolFolder& folder, HostCommand command,
             const std::atomic<bool>& abandoned) {
  check_keys(entry, detail::list("name", "description", "input_schema", "command", "timeout"));
  if (!entry.value("name", json()).is_string()) throw std::runtime_error("it needs a name");
  const json words = entry.value("command", json());
  if (!words.is_array() || words.empty())
    throw std::runtime_error(R"(its command must be a list of words, as ["python3", "tool.py"])");
  command.argv = folder.safe_command(words.get<std::vector<std::string>>(), command.environment);
  if (const json timeout = entry.value("timeout", json()); !timeout.is_null())
    command.timeout_seconds =
        base::parse_seconds(timeout.is_string() ? timeout.get<std::string>() : timeout.dump());
  return {entry["name"], entry.value("description", ""),
          entry.contains("input_schema") ? entry["input_schema"].dump() : "",
          [command, &abandoned](const std::string& arguments) {
            return run_tool(command, arguments, abandoned);
          }};
}

}  // namespace

std::vector<Tool> read_tools_file(const std::string& path, const ToolFolder& folder,
                                  const std::vector<std::string>& environment,
                                  const std::atomic<bool>& abandoned) {
  const std::string text = base::read_file(AT_FDCWD, path);
  std::string location = path;
  try {
    const json file = json::parse(text, nullptr, true, true);
    check_keys(file, detail::list("version", "tools"));
    if (file.value("version", json(1)) != 1) throw std::runtime_error("this release reads version 1 alone");
    if (!file.value("tools", json()).is_array()) throw std::runtime_error("it needs a list of tools");
    const HostCommand shared{.folder = folder.path(), .environment = folder.safe_environment(environment)};
    std::vector<Tool> tools;
    for (const json& entry : file["tools"]) {
      location = fmt::format("{}, tool {}", path, tools.size() + 1);
      tools.push_back(tool_of(entry, folder, shared, abandoned));
    }
    return tools;
  } catch (const std::exception& error) {
    throw base::Failure(base::Cause::kInvalid, fmt::format("{}: {}", location, error.what()));
  }
}

}  // namespace pinfold::cli
