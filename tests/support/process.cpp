#include "tests/support/process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/stdio.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::test {
namespace {

namespace process = boost::process::v2;

base::Fd memory_file(const std::string& content) {
  base::Fd file = base::memory_file(content);
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

/// On disk, so that a program that prints without end cannot take the machine's memory.
base::Fd output_file() { return base::open_at(AT_FDCWD, "/var/tmp", O_TMPFILE | O_RDWR, 0666); }

struct Prepare {
  const Launch& launch;
  std::vector<const char*> env;

  template <class Launcher>
  boost::system::error_code on_exec_setup(Launcher& launcher, const process::filesystem::path& /*program*/,
                                          const char* const*& /*argv*/) const noexcept {
    launcher.env = env.data();
    ::setsid();
    for (const fs::path& group : launch.cgroups)
      base::write_file(AT_FDCWD, group / (fs::exists(group / "tasks") ? "tasks" : "cgroup.procs"), "0");
    fs::current_path(launch.cwd);
    if (launch.uid) base::become_user(*launch.uid, *launch.uid, launch.groups);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that times out leaves no daemon.
    return {};
  }
};

}  // namespace

struct Process::Child {
  boost::asio::io_context context{1};
  process::process process{context};
};

Process::Process(const Launch& launch)
    : out_(output_file()), err_(output_file()), child_(std::make_unique<Child>()) {
  const base::Fd input =
      launch.input ? memory_file(*launch.input) : base::open_at(AT_FDCWD, "/dev/null", O_RDONLY);
  ::fcntl(err_.get(), F_SETFL, O_APPEND);
  Prepare prepare{launch, {"PATH=/usr/bin:/bin"}};
  for (const std::string& entry : launch.env) prepare.env.push_back(entry.c_str());
  prepare.env.push_back(nullptr);
  child_->process = process::process(
      child_->context.get_executor(), launch.argv[0], std::vector(launch.argv.begin() + 1, launch.argv.end()),
      process::process_stdio{launch.input_fd >= 0 ? launch.input_fd : input.get(), out_.get(), err_.get()},
      prepare);
  pidfd_ = base::open_pidfd(pid());
}

Process::~Process() { signal(SIGKILL); }

pid_t Process::pid() const { return child_->process.id(); }

bool Process::running() const {
  pollfd exited{pidfd_.get(), POLLIN, 0};
  return ::poll(&exited, 1, 0) == 0;
}

void Process::signal(int number) const { base::signal_pidfd(pidfd_.get(), number); }

int Process::wait() {
  child_->process.wait();
  const int status = child_->process.native_exit_code();
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

std::string Process::out() const { return base::read_all(out_.get(), "stdout"); }

std::string Process::err() const { return base::read_all(err_.get(), "stderr"); }

Finished run(const Launch& launch) {
  Process child(launch);
  const int code = child.wait();
  return {code, child.out(), child.err()};
}

}  // namespace pinfold::test
