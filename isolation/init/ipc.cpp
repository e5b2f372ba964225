#include "isolation/init/ipc.hpp"

#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::init {
namespace {

using base::check;

/// The three kinds of System V object differ only in the call that controls them and in its commands.
template <class Status>
struct IpcKind {
  int (*control)(int id, int command, Status* status);
  /// This command returns the highest index that is in use.
  int info_command;
  /// This one turns an index into an id, whatever the object's mode.
  int stat_command;
  ipc_perm Status::* permissions;
};

int control_semaphores(int id, int command, semid_ds* status) {
  return static_cast<int>(::syscall(SYS_semctl, id, 0, command, status));
}

/// It uses the raw call, which leaves the ids of init's other threads as they are.
void set_effective_uid(uid_t uid) {
  check(::syscall(SYS_setresuid, -1, uid, -1), "take the uid of an IPC object's creator");
  // A change of uid lets the host's fs.suid_dumpable decide this anew.
  check(::prctl(PR_SET_DUMPABLE, 0), "make init non-dumpable");
}

template <class Status>
void remove_all(const IpcKind<Status>& kind) {
  Status status{};  // It is also large enough for what the info command writes.
  const int last = kind.control(0, kind.info_command, &status);
  if (last < 0 && errno == ENOSYS) return;
  check(last, "count the System V objects");
  const uid_t own = ::geteuid();
  for (int index = 0; index <= last; ++index) {
    const int id = kind.control(index, kind.stat_command, &status);
    if (id < 0 && (errno == EINVAL || errno == EIDRM)) continue;
    check(id, "look at a System V object");
    // Even as the sandbox's root, init lacks the capability to remove another user's object.
    const uid_t creator = (status.*kind.permissions).cuid;
    if (creator != own) set_effective_uid(creator);
    const int os_error = kind.control(id, IPC_RMID, &status) == 0 ? 0 : errno;
    if (creator != own) set_effective_uid(own);
    if (os_error != 0 && os_error != EINVAL) throw base::Failure(os_error, "remove a System V object");
  }
}

void remove_posix_queues() {
  constexpr const char* kQueues = "/dev/mqueue";
  if (base::is_absent(kQueues)) return;
  // The mount may be read-only, and mq_unlink does not go through it.
  for (const std::string& name : base::list_folder(base::open_at(AT_FDCWD, kQueues, O_PATH).get()))
    check(::syscall(SYS_mq_unlink, name.c_str()), "remove the message queue", name);
}

}  // namespace

void remove_ipc_objects() {
  remove_all<shmid_ds>({::shmctl, SHM_INFO, SHM_STAT_ANY, &shmid_ds::shm_perm});
  remove_all<semid_ds>({control_semaphores, SEM_INFO, SEM_STAT_ANY, &semid_ds::sem_perm});
  remove_all<msqid_ds>({::msgctl, MSG_INFO, MSG_STAT_ANY, &msqid_ds::msg_perm});
  remove_posix_queues();
}

}  // namespace pinfold::init
