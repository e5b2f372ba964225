#include "isolation/launcher/recorder_helper.hpp"

#include <sched.h>
#include <sys/capability.h>
#include <sys/fanotify.h>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/filters.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/renewal.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

void become_recorder(const Launch& launch, int sandbox) {
  // The kernel names a process to the recorder by the host's pid. With no link followed, this /proc leads to
  // no process's root or open files.
  const base::Fd proc =
      new_file_system("proc", {{"subset", "pid"}}, kReadOnly | kNoSuid | kNoDev | kNoExec | kNoLinks);
  if (launch.request.kind == Kind::kDocker) {
    enter_container(launch, base::open_at(AT_FDCWD, "/proc", O_PATH).get(), sandbox);
  } else {
    check(::setns(sandbox, CLONE_NEWNS), "enter the sandbox's mounts");
  }
  // The first is to mark mounts, and the others to read a process's arguments. Its filter refuses every other
  // use of them.
  keep_capabilities({CAP_SYS_ADMIN, CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH}, kFirstRecorderId + launch.id_block);
  constexpr unsigned kGroup =
      FAN_CLASS_CONTENT | FAN_REPORT_TID | FAN_UNLIMITED_QUEUE | FAN_NONBLOCK | FAN_CLOEXEC;
  const base::Fd group(check(::fanotify_init(kGroup, O_RDONLY | O_NONBLOCK | O_CLOEXEC),
                             "watch the sandbox's files with fanotify"));
  const base::Fd filter = base::memory_file(base::encode(filters::recorder()));
  const std::vector<int> kept{filter.get(), group.get(), proc.get()};
  exec_helper(launch.shared, kRecorder, launch.channel,
              {std::to_string(kept[0]), std::to_string(kept[1]), std::to_string(kept[2])}, kept);
}

}  // namespace

pid_t start_recorder(const Launch& launch, int sandbox) {
  if (!launch.grant.record || !launch.shared.privileged)
    throw base::Failure(base::Cause::kDenied, "the sandbox was not made to be recorded");
  const pid_t pid = check(::fork(), "fork");
  if (pid != 0) return pid;
  in_child(launch.channel, [&] { become_recorder(launch, sandbox); });
}

}  // namespace pinfold::launcher
