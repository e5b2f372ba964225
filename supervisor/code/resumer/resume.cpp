// Turning a new process into a saved one. Until the last step it can still give up and start cold, as execve
// needs nothing of the memory that has been replaced.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>

#include "supervisor/code/resumer/image.hpp"

namespace pinfold::resumer {
namespace {

/// What outlasts the first stack. The rest of the work area is the second.
struct Work {
  Start start;
  Word stack_top;
  List<char*, 4096> pointers;
  List<char, 256 << 10> text;
};

Work& work() { return *at<Work>(kWork); }

[[noreturn]] void start_cold(const Start& start) {
  constexpr int kCannotRun = 126;
  call(SYS_close, kImageFd);
  call(SYS_execve, start.program, start.argv, start.env);
  exit_with(kCannotRun);
}

/// The supervisor then makes the template anew.
void report_stale() {
  const char* const line = "{\"stale\":true}\n";
  call(SYS_write, kChannelFd, line, length_of(line));
}

/// Returns null if there is no room.
char* keep(const char* text) {
  char* const copy = work().text.items.data() + work().text.count;
  do {
    if (!work().text.add(*text)) return nullptr;
  } while (*text++ != '\0');
  return copy;
}

char** keep(char* const* list) {
  char** const copy = work().pointers.items.data() + work().pointers.count;
  for (; *list != nullptr; ++list) {
    char* const text = keep(*list);
    if (text == nullptr || !work().pointers.add(text)) return nullptr;
  }
  return work().pointers.add(nullptr) ? copy : nullptr;
}

bool keep(const Start& start) {
  Start& copy = work().start = start;
  copy.argv = keep(start.argv);
  copy.env = keep(start.env);
  copy.program = keep(start.program);
  // The program's name is the last thing on the stack, and the stack the last thing in memory.
  work().stack_top = round_up(word_of(start.program) + length_of(start.program) + 1, start.page_bytes);
  return copy.argv != nullptr && copy.env != nullptr && copy.program != nullptr;
}

/// Whether the saved process was started as this one was.
bool is_like_saved(const Start& start) {
  const Header& saved = header();
  const char* variable = saved.text.begin();
  const char* const end = variable + saved.environment_bytes;
  for (char* const* own = start.env; *own != nullptr; ++own) {
    if (variable == end || !is_same(*own, variable)) return false;
    variable += length_of(variable) + 1;
  }
  return variable == end && word_of(call(SYS_getuid)) == saved.user &&
         word_of(call(SYS_getgid)) == saved.group && stack_limit() == saved.stack_limit;
}

/// The kernel must forget each address at which it would write to the memory that is about to go.
bool release_thread() {
  constexpr int kUnregister = 1;
  Rseq rseq;
  if (!find_rseq(header().rseq, rseq)) return false;
  call(SYS_set_tid_address, 0);
  call(SYS_set_robust_list, 0, header().robust_list.bytes);
  return rseq.bytes == 0 || call(SYS_rseq, thread_pointer() + word_of(rseq.offset), rseq.bytes, kUnregister,
                                 kRseqSignature) == 0;
}

/// The vDSO's data keeps its distance from its code. This fails if the kernel has sealed them.
bool move_vdso(Word from, Word to) {
  return std::ranges::all_of(header().kernel_ranges, [&](const Range& range) {
    const Word distance = range.start - header().vdso;
    return word_of(call(SYS_mremap, from + distance, range.bytes, range.bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                        to + distance)) == to + distance;
  });
}

bool clear_memory() {
  constexpr Word kParkedVdso = (kParking + kHomeEnd) / 2;
  return move_vdso(work().start.vdso, kParkedVdso) && call(SYS_munmap, 0, kHome) == 0 &&
         call(SYS_munmap, kHomeEnd, work().stack_top - kHomeEnd) == 0 &&
         move_vdso(kParkedVdso, header().vdso);
}

/// Opens the file as this sandbox sees it, in place of `fd`.
bool open_unchanged(const File& file, int& fd) {
  if (fd >= 0) call(SYS_close, fd);
  fd = static_cast<int>(
      call(SYS_openat, AT_FDCWD, header().text.begin() + file.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (fd >= 0 && identity_of(fd, "") == file.identity) return true;
  report_stale();
  return false;
}

bool take(const Step& step, int& file) {
  const auto map = [&step](Word flags, int fd) {
    return word_of(call(SYS_mmap, step.start, step.bytes, step.protection, step.flags | flags | MAP_FIXED, fd,
                        step.offset)) == step.start;
  };
  switch (step.kind) {
    case Step::Kind::kOpen:
      return open_unchanged(header().files.items[step.offset], file);
    case Step::Kind::kMapFile:
      return map(0, file);
    case Step::Kind::kMapZeros:
      return map(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    case Step::Kind::kMapImage:
      return map(MAP_PRIVATE, kImageFd);
    case Step::Kind::kCopyImage:
      return word_of(call(SYS_pread64, kImageFd, step.start, step.bytes, step.offset)) == step.bytes;
    case Step::Kind::kProtect:
      return call(SYS_mprotect, step.start, step.bytes, step.protection) == 0;
    case Step::Kind::kAdvise:
      return call(SYS_madvise, step.start, step.bytes, step.flags) == 0;
  }
  return false;
}

bool restore_memory() {
  int file = -1;
  if (!std::ranges::all_of(header().steps, [&file](const Step& step) { return take(step, file); }))
    return false;
  call(SYS_close, file);
  return true;
}

/// Tells the kernel where the heap, the stack, the arguments and the variables are. That needs no privilege.
bool set_layout(prctl_mm_map layout) {
  layout.auxv = at<__u64>(word_of(header().auxiliary_vector.data()));
  return call(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &layout, sizeof layout) == 0;
}

/// Has /proc show the request's variables, which end with an empty one. Python cannot pass an argument to a
/// handler, so the loader leaves their address as the offset of its script's descriptor.
void show_variables(int /*signal*/) {
  const char* const text = at<char>(word_of(call(SYS_lseek, kScriptFd, 0, SEEK_CUR)));
  Word bytes = 0;
  while (text[bytes] != '\0') bytes += length_of(text + bytes) + 1;
  // The kernel shows them only from anonymous memory.
  const long copy = call(SYS_mmap, kWork, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy < 0) return;
  __builtin_memcpy(at<char>(word_of(copy)), text, bytes);
  prctl_mm_map layout = header().layout;
  layout.brk = word_of(call(SYS_brk, 0));
  layout.env_start = word_of(copy);
  layout.env_end = layout.env_start + bytes;
  set_layout(layout);
}

bool restore_thread() {
  const Header& saved = header();
  set_thread_pointer(saved.thread_pointer);
  // That is where glibc keeps the thread's id.
  *at<int>(saved.thread_id_address) = static_cast<int>(call(SYS_set_tid_address, saved.thread_id_address));
  return call(SYS_set_robust_list, saved.robust_list.start, saved.robust_list.bytes) == 0 &&
         (saved.rseq.bytes == 0 || call(SYS_rseq, saved.thread_pointer + word_of(saved.rseq.offset),
                                        saved.rseq.bytes, 0, kRseqSignature) == 0);
}

/// Signals stay blocked until the saved frame brings back its own mask.
void restore_signal_actions() {
  const Word all = ~Word{0};
  call(SYS_rt_sigprocmask, SIG_SETMASK, &all, 0, sizeof all);
  int signal = 0;
  for (const SignalAction& action : header().actions) {
    ++signal;
    if (action.handler != 0 || action.flags != 0) call(SYS_rt_sigaction, signal, &action, 0, sizeof all);
  }
  handle_once(at_home(word_of(&show_variables)));
}

/// This runs at `kHome`, on the work area's stack.
[[noreturn]] void become_saved() {
  if (!release_thread() || !clear_memory() || !restore_memory() || !set_layout(header().layout) ||
      !restore_thread())
    start_cold(work().start);
  restore_signal_actions();
  call(SYS_close, kImageFd);
  pinfold_unmap_and_return(kWork, kWorkBytes, header().frame);
}

}  // namespace

void resume(const Start& start) {
  if (!move_in(kPagesOffset) || !is_like_saved(start) || !keep(start)) start_cold(start);
  if (identity_of(AT_FDCWD, start.program) != header().program) {
    report_stale();
    start_cold(start);
  }
  pinfold_call_on_stack(at_home(word_of(&become_saved)), kWork + kWorkBytes);
}

}  // namespace pinfold::resumer
