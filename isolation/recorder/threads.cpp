#include "isolation/recorder/threads.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>

namespace pinfold::recorder {
namespace {

constexpr std::size_t kMostKnown = 256;
/// Past this, the process is laid to no command.
constexpr int kMostGenerations = 256;
constexpr std::size_t kMostArguments = 512;

base::Fd open_of(int proc, pid_t thread, const char* name) {
  return base::Fd(::openat(proc, (std::to_string(thread) + "/" + name).c_str(), O_RDONLY | O_CLOEXEC));
}

/// It is shorter where the file or the mapping ends, and empty if nothing can be read.
std::string read_at(const base::Fd& file, std::uint64_t offset, std::size_t most) {
  std::string bytes(most, '\0');
  const ssize_t count = ::pread(file.get(), bytes.data(), most, static_cast<off_t>(offset));
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return bytes;
}

/// The thread has queued its event, and may need a moment more to go to sleep.
std::string read_call(const base::Fd& file) {
  constexpr int kYields = 50;
  constexpr int kTries = 2000;
  constexpr timespec kPause{.tv_nsec = 500'000};
  std::string text = read_at(file, 0, 256);
  for (int tries = 0; text.starts_with("running") && tries < kTries; ++tries) {
    if (tries < kYields) {
      ::sched_yield();
    } else {
      ::nanosleep(&kPause, nullptr);
    }
    text = read_at(file, 0, 256);
  }
  return text;
}

/// What follows the name on a line of /proc/PID/status. The kernel escapes a newline in a process's name.
std::string line_of(const std::string& status, const std::string& name) {
  const std::size_t at = status.find("\n" + name + ":\t");
  if (at == std::string::npos) return "";
  const std::size_t start = at + name.size() + 3;
  return status.substr(start, status.find('\n', start) - start);
}

std::int32_t number_in(const std::string& text) {
  return static_cast<std::int32_t>(std::strtol(text.c_str(), nullptr, 10));
}

}  // namespace

bool Call::may_read() const {
  std::uint64_t flags = number == SYS_openat ? arguments[2] : O_RDONLY;
#ifdef SYS_open
  if (number == SYS_open) flags = arguments[1];
  if (number == SYS_creat) flags = O_WRONLY;
#endif
  constexpr std::uint64_t kNew = O_CREAT | O_EXCL;
  return (flags & O_ACCMODE) != O_WRONLY && (flags & O_TRUNC) == 0 && (flags & kNew) != kNew;
}

std::int32_t Threads::find_ancestor(pid_t thread) const {
  constexpr std::size_t kStatusBytes = 16 << 10;
  constexpr std::int32_t kInit = 1;
  if (thread == 0) return kInit;  // The daemon's own pid namespace does not hold the sandbox's.
  std::int32_t last = 0;
  for (int generation = 0; generation < kMostGenerations; ++generation) {
    const std::string status = read_at(open_of(proc_, thread, "status"), 0, kStatusBytes);
    // It has one pid for each namespace that it is in. The last is the sandbox's, as no command can make
    // another.
    const std::string pids = line_of(status, "NStgid");
    const std::size_t own = pids.rfind('\t');
    if (own == std::string::npos) return last == 0 ? 0 : kInit;
    const std::int32_t pid = number_in(pids.substr(own));
    if (pid == kInit) return last == 0 ? kInit : last;
    last = pid;
    thread = number_in(line_of(status, "PPid"));
  }
  return kInit;
}

Call Threads::call_of(pid_t thread) {
  const auto found = known_.find(thread);
  std::string text = found != known_.end() ? read_call(found->second.call) : "";
  if (text.empty()) {
    if (known_.size() == kMostKnown) known_.clear();
    known_[thread] = {open_of(proc_, thread, "syscall"), find_ancestor(thread)};
    text = read_call(known_[thread].call);
  }
  Call call{.ancestor = known_[thread].ancestor};
  char* rest = text.data();
  const long number = std::strtol(text.c_str(), &rest, 10);
  if (rest != text.data()) call.number = number;
  for (std::uint64_t& argument : call.arguments) argument = std::strtoull(rest, &rest, 16);
  return call;
}

Opened Threads::program_of(pid_t thread, const Call& call, std::string path) {
  Opened program{.kind = Opened::Kind::kProgram, .ancestor = call.ancestor, .path = std::move(path)};
  if (call.number != SYS_execve && call.number != SYS_execveat) return program;
  std::array<char, 64> input{};
  if (::readlinkat(proc_, (std::to_string(thread) + "/fd/0").c_str(), input.data(), input.size() - 1) > 0)
    program.input = input.data();
  const base::Fd memory = open_of(proc_, thread, "mem");
  const std::string table =
      read_at(memory, call.arguments.at(call.number == SYS_execve ? 1 : 2), kMostArguments * sizeof(char*));
  std::size_t room = kMaxArgvBytes;
  program.argv_is_cut = true;
  for (std::size_t at = 0; at + sizeof(char*) <= table.size() && room > 0; at += sizeof(char*)) {
    std::uint64_t address = 0;
    table.copy(reinterpret_cast<char*>(&address), sizeof address, at);
    program.argv_is_cut = address != 0;
    if (address == 0) break;
    // Most are short, and each page that is read costs the kernel a look-up.
    constexpr std::size_t kUsualBytes = 256;
    std::string word = read_at(memory, address, std::min(room, kUsualBytes));
    if (word.find('\0') == std::string::npos) word = read_at(memory, address, room);
    word.resize(std::min(word.size(), word.find('\0')));
    room -= std::min(room, word.size() + 1);
    program.argv.push_back(std::move(word));
  }
  Known& known = known_[thread];
  if (known.exec_arguments == call.arguments && known.argv == program.argv)
    program.kind = Opened::Kind::kInterpreter;
  known.exec_arguments = call.arguments;
  known.argv = program.argv;
  return program;
}

}  // namespace pinfold::recorder
