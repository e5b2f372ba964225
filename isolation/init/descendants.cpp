#include "isolation/init/descendants.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <csignal>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::init {
namespace {

struct Process {
  pid_t pid = 0;
  pid_t parent = 0;
  /// Together with the pid, this names one process for good.
  std::string start_time;
  bool dead = false;
  bool stuck = false;
  bool running = false;
  bool stopped = false;
};

pid_t to_pid(std::string_view text) {
  pid_t pid = 0;
  std::from_chars(text.begin(), text.end(), pid);
  return pid;
}

/// Any process may end while it is read. A want of descriptors or memory must not pass for that.
void unless_gone(const std::function<void()>& read) try { read(); } catch (const base::Failure& failure) {
  if (failure.os_error() == EMFILE || failure.os_error() == ENFILE || failure.os_error() == ENOMEM) throw;
}

std::optional<Process> look_up(pid_t pid) {
  std::string stat;
  unless_gone([&] { stat = base::read_file(AT_FDCWD, "/proc/" + std::to_string(pid) + "/stat"); });
  // The process's name may hold anything, so count fields from the last bracket.
  const auto fields = base::split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  if (fields.size() < 20) return std::nullopt;
  return Process{pid,
                 to_pid(fields[1]),
                 fields[19],
                 fields[0] == "Z",
                 fields[0] == "D",
                 fields[0] == "R",
                 fields[0] == "T" || fields[0] == "t"};
}

std::multimap<pid_t, Process> processes_by_parent() {
  std::multimap<pid_t, Process> children;
  for (const std::string& name : base::list_folder(base::open_at(AT_FDCWD, "/proc", O_PATH).get())) {
    const pid_t pid = to_pid(name);
    if (const auto process = pid > 0 ? look_up(pid) : std::nullopt)
      children.emplace(process->parent, *process);
  }
  return children;
}

std::vector<Process> search_all_processes(pid_t ancestor) {
  std::vector<Process> found;
  auto children = processes_by_parent();
  for (std::vector<pid_t> parents{ancestor}; !parents.empty();) {
    const pid_t parent = parents.back();
    parents.pop_back();
    while (const auto entry = children.extract(parent))
      parents.push_back(found.emplace_back(entry.mapped()).pid);
  }
  return found;
}

/// The kernel lists each thread's children apart. A process or a thread that has gone has none.
std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  const std::string folder = "/proc/" + std::to_string(parent) + "/task/";
  unless_gone([&] {
    const base::Fd threads = base::open_at(AT_FDCWD, folder, O_PATH);
    for (const std::string& thread : base::list_folder(threads.get())) {
      unless_gone([&] {
        for (const std::string& child :
             base::split(base::read_file(threads.get(), thread + "/children"), ' '))
          children.push_back(to_pid(child));
      });
    }
  });
  return children;
}

std::vector<Process> follow_children(pid_t ancestor) {
  std::vector<Process> found;
  std::set<pid_t> known{ancestor};
  // The ancestor is read first and last, as it takes in those whose parent ends during the walk.
  for (std::vector<pid_t> parents{ancestor, ancestor}; !parents.empty();) {
    const pid_t parent = parents.back();
    parents.pop_back();
    for (const pid_t child : children_of(parent)) {
      const auto process = known.contains(child) ? std::nullopt : look_up(child);
      // The pid may have passed to a stranger since it was listed.
      if (!process || !known.contains(process->parent)) continue;
      known.insert(child);
      parents.push_back(found.emplace_back(*process).pid);
    }
  }
  return found;
}

/// Where the pids are the sandbox's own, /proc has little else. A busy host's takes seconds to read through.
std::vector<Process> list_descendants(pid_t ancestor) {
  const bool has_own_pids = ::getpid() == 1 || ::getppid() == 1;
  if (has_own_pids || ::access("/proc/thread-self/children", R_OK) != 0)
    return search_all_processes(ancestor);
  return follow_children(ancestor);
}

bool still_exists(const Process& seen) {
  const auto now = look_up(seen.pid);
  return now && now->start_time == seen.start_time;
}

/// A process shows as stopped once its first thread is, while another may still be in a write.
bool has_busy_thread(pid_t pid) {
  const base::Fd threads(::open(("/proc/" + std::to_string(pid) + "/task").c_str(), O_RDONLY | O_CLOEXEC));
  return threads && std::ranges::any_of(base::list_folder(threads.get()), [](const std::string& name) {
           const auto thread = look_up(to_pid(name));
           return thread && !thread->stopped && !thread->dead;
         });
}

}  // namespace

std::vector<pid_t> freeze_descendants(const std::set<pid_t>& spared) {
  // A parent that waits for a stopped child of vfork never stops, and nor does it run.
  constexpr std::chrono::milliseconds kLongestWait(250);
  const auto end = std::chrono::steady_clock::now() + kLongestWait;
  std::vector<pid_t> frozen;
  std::set<pid_t> seen = spared;
  try {
    for (bool settled = false; !settled && std::chrono::steady_clock::now() < end;) {
      settled = true;
      for (const Process& process : list_descendants(::getpid())) {
        const bool is_new = seen.insert(process.pid).second;
        if (is_new && !process.stopped && ::kill(process.pid, SIGSTOP) == 0) frozen.push_back(process.pid);
        settled = settled && !is_new && (spared.contains(process.pid) || !has_busy_thread(process.pid));
      }
      if (!settled) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());
  }
  return frozen;
}

void thaw_descendants(const std::vector<pid_t>& frozen) {
  for (const pid_t pid : std::views::reverse(frozen)) ::kill(pid, SIGCONT);
}

void signal_descendants(int signal) {
  if (::getpid() == 1) {
    ::kill(-1, signal);  // In a pid namespace of our own, that is exactly our descendants.
    return;
  }
  signal_others(signal, 0);
}

Census signal_others(int signal, pid_t spared, pid_t ancestor) try {
  Census census;
  for (const Process& seen : list_descendants(ancestor)) {
    if (seen.pid == spared) continue;
    if (!seen.dead) ++census.alive;
    if (seen.stuck) ++census.stuck;
    // The pid may have passed to a stranger since it was seen, so it is pinned and then looked up again.
    const base::Fd pinned = base::open_pidfd(seen.pid);
    if (pinned && still_exists(seen)) base::signal_pidfd(pinned.get(), signal);
  }
  return census;
} catch (const base::Failure&) {
  // A process may be left, so the tree is reported as not clean and is killed from outside.
  return {.alive = 1};
}

bool is_running(pid_t pid) try {
  const auto process = look_up(pid);
  return process && (process->running || process->stuck);
} catch (const base::Failure&) {
  return false;
}

bool for_each_descendant(const std::function<void(pid_t)>& visit) try {
  for (const Process& seen : list_descendants(::getpid())) {
    if (still_exists(seen)) visit(seen.pid);
  }
  return true;
} catch (const base::Failure&) {
  return false;
}

}  // namespace pinfold::init
