#include "isolation/init/spawn.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::init {
namespace {

constexpr int kScriptFd = 3;
constexpr int kChannelFd = 4;
constexpr int kTemplateFd = 5;

/// All that the child needs, made beforehand: it shares init's memory and must not allocate.
struct Launch {
  const Stdio& stdio;
  const std::optional<User>& user;
  int ruleset;
  const Program& program;
  mode_t umask;
  std::vector<std::string> candidates;
  std::vector<char*> argv;
  std::vector<char*> env;
  int os_error = 0;
};

std::vector<std::string> environment_for(const Program& program, const std::optional<User>& user) {
  std::vector<std::string> defaults = user ? user->env : std::vector<std::string>();
  for (char* const* own = environ; *own != nullptr; ++own) defaults.emplace_back(*own);
  std::vector<std::string> env = program.env;
  for (const std::string& entry : defaults) {
    const std::string name = entry.substr(0, entry.find('=') + 1);
    if (std::ranges::none_of(env, [&](const std::string& set) { return set.starts_with(name); }))
      env.push_back(entry);
  }
  return env;
}

/// Lists where to look for the program, by the command's own PATH.
std::vector<std::string> candidates_for(const std::string& name, const std::vector<std::string>& env) {
  const auto path =
      std::ranges::find_if(env, [](const std::string& entry) { return entry.starts_with("PATH="); });
  if (name.find('/') != std::string::npos || path == env.end()) return {name};
  std::vector<std::string> candidates = base::split(std::string_view(*path).substr(5), ':');
  for (std::string& folder : candidates) folder.append("/").append(name);
  return candidates;
}

/// A user with no home gets none, and one with no room gets them later.
void add_home_files(const std::vector<HomeFile>& files, const std::vector<std::string>& env) {
  const auto home =
      std::ranges::find_if(env, [](const std::string& entry) { return entry.starts_with("HOME="); });
  if (home == env.end()) return;
  for (const auto& [name, text] : files) {
    const std::string path = home->substr(std::string_view("HOME=").size()) + "/" + name;
    for (std::size_t end = path.size() - name.size(); (end = path.find('/', end + 1)) != std::string::npos;)
      ::mkdir(path.substr(0, end).c_str(), 0755);
    const base::Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (file && ::write(file.get(), text.data(), text.size()) != std::ssize(text)) ::unlink(path.c_str());
  }
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool take_stdio(const Stdio& stdio) {
  // Init's own 0 to 2 are open, so no source is overwritten before it is copied.
  if (::dup2(stdio.input.get(), 0) < 0 || ::dup2(stdio.output.get(), 1) < 0 ||
      ::dup2(stdio.errors.get(), 2) < 0) {
    return false;
  }
  if (stdio.terminal && ::ioctl(0, TIOCSCTTY, 0) != 0) return false;
  // By way of higher numbers, as they may have each other's now.
  const auto lifted = [](const base::Fd& fd) {
    return fd ? ::fcntl(fd.get(), F_DUPFD_CLOEXEC, kTemplateFd + 1) : -1;
  };
  const int channel = lifted(stdio.channel);
  const int image = lifted(stdio.template_image);
  const auto move_to = [](int fd, int number) {
    return ::dup2(fd, number) >= 0 && ::fcntl(number, F_SETFD, 0) == 0;
  };
  return (!stdio.script || move_to(stdio.script.get(), kScriptFd)) &&
         (!stdio.channel || move_to(channel, kChannelFd)) &&
         (!stdio.template_image || move_to(image, kTemplateFd));
}

bool narrow(const Launch& launch) {
  if (const auto& bytes = launch.program.file_bytes) {
    const rlimit limit{*bytes, *bytes};
    if (::setrlimit(RLIMIT_FSIZE, &limit) != 0) return false;
  }
  // Leaving uid 0 clears every capability. The raw call, as glibc's would look at init's threads.
  if (launch.user && ::syscall(SYS_setresuid, launch.user->uid, launch.user->uid, launch.user->uid) != 0)
    return false;
  return launch.ruleset < 0 || (base::load_filter(launch.program.deny_writes) &&
                                ::syscall(SYS_landlock_restrict_self, launch.ruleset, 0) == 0);
}

int in_child(void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  // Narrowed first, as the ruleset may have one of the numbers that the command's descriptors take.
  if (::setsid() < 0 || !narrow(launch) || !take_stdio(launch.stdio)) {
    launch.os_error = errno;
    return 1;
  }
  ::umask(launch.umask);
  base::set_all_signals_blocked(false);
  // Like a shell, it goes on past what is missing or forbidden, and reports "forbidden" only for a file that
  // is there.
  int os_error = ENOENT;
  for (const std::string& candidate : launch.candidates) {
    ::execve(candidate.c_str(), launch.argv.data(), launch.env.data());
    const int cause = errno;
    const bool absent = cause == ENOENT || cause == ENOTDIR || ::access(candidate.c_str(), F_OK) != 0;
    if (absent && candidate != launch.argv[0]) continue;
    os_error = cause;
    if (cause != EACCES) break;
  }
  launch.os_error = os_error;
  return 1;
}

}  // namespace

int start_thread(void* (*work)(void*), void* argument) {
  constexpr std::size_t kStackBytes = 256 << 10;
  pthread_attr_t attributes{};
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackBytes);
  ::pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const int os_error = ::pthread_create(&thread, &attributes, work, argument);
  ::pthread_attr_destroy(&attributes);
  return os_error;
}

OomBias::OomBias()
    : file_(base::open_at(AT_FDCWD, "/proc/self/oom_score_adj", O_RDWR)),
      own_(base::read_all(file_.get(), "oom_score_adj")) {}

void OomBias::raise() const { base::write_all(file_.get(), "1000", "oom_score_adj"); }

void OomBias::restore() const noexcept {
  if (::write(file_.get(), own_.data(), own_.size()) < 0) base::log_error("cannot restore oom_score_adj");
}

Spawned spawn_program(const Program& program, mode_t umask, const Stdio& stdio,
                      const std::optional<User>& user, int ruleset, const OomBias* oom_bias) {
  if (program.argv.empty()) return {.os_error = EINVAL};
  const std::vector<std::string> env = environment_for(program, user);
  // Not in a home that the request names, which may be a folder of the host's.
  if (!program.home_files.empty()) add_home_files(program.home_files, environment_for({}, user));
  Launch launch{stdio,
                user,
                ruleset,
                program,
                umask,
                candidates_for(program.argv[0], env),
                pointers_to(program.argv),
                pointers_to(env)};
  // glibc's posix_spawn would leave two real-time signals ignored.
  alignas(16) static std::array<char, 16 << 10> stack;
  if (oom_bias != nullptr) oom_bias->raise();
  const pid_t pid = ::clone(in_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  if (pid < 0) launch.os_error = errno;
  if (oom_bias != nullptr) oom_bias->restore();
  if (pid > 0 && launch.os_error != 0) ::waitpid(pid, nullptr, 0);
  return {pid, launch.os_error};
}

Terminal::Terminal(Size size) : master_(base::open_at(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY)) {
  const int locked = 0;
  base::check(::ioctl(master(), TIOCSPTLCK, &locked), "unlock the terminal");
  slave_ = open_slave();
  termios modes{};
  base::check(::tcgetattr(slave_.get(), &modes), "read the terminal's modes");
  modes.c_iflag |= IUTF8;
  base::check(::tcsetattr(slave_.get(), TCSANOW, &modes), "set the terminal's modes");
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  base::check(::ioctl(master(), TIOCSWINSZ, &window), "set the terminal's size");
}

base::Fd Terminal::open_slave() const {
  return base::Fd(
      base::check(::ioctl(master(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open the terminal"));
}

}  // namespace pinfold::init
