// The resumer: a library that saves a started interpreter to a file, and turns a new process into a copy of
// it.
//
// Init starts the real interpreter as it starts any command, with the file as descriptor 5 and LD_AUDIT
// naming that. The dynamic linker then runs this before it loads anything else. So the resumer has no more
// privilege than the command, and a resumed interpreter is confined exactly as a cold one is.
//
// It replaces all of the process's memory, and so uses no C library, and has no variables and no relocations:
// any mapping of its file can be run.
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>

#include "supervisor/code/resumer/image.hpp"

/// The linker puts it at the file's first byte.
extern "C" [[gnu::visibility("hidden")]] const char pinfold_library_start asm("__ehdr_start");

namespace pinfold::resumer {
namespace {

/// The kernel answers EBUSY only to the very arguments that the thread is registered with.
bool is_registered(Word thread, Rseq rseq) {
  return call(SYS_rseq, thread + word_of(rseq.offset), rseq.bytes, 0, kRseqSignature) == -EBUSY;
}

Start start_from(char** argv, char** env) {
  Start start{.argv = argv, .env = env};
  char** kept = env;
  for (; *env != nullptr; ++env) {
    if (!starts_with(*env, "LD_AUDIT=")) *kept++ = *env;
  }
  *kept = nullptr;
  for (const auto* entry = at<const Elf64_auxv_t>(word_of(env + 1)); entry->a_type != AT_NULL; ++entry) {
    if (entry->a_type == AT_EXECFN) start.program = at<const char>(entry->a_un.a_val);
    if (entry->a_type == AT_SYSINFO_EHDR) start.vdso = entry->a_un.a_val;
    if (entry->a_type == AT_PAGESZ) start.page_bytes = entry->a_un.a_val;
  }
  return start;
}

}  // namespace

Word at_home(Word function) { return kHome + function - word_of(&pinfold_library_start); }

bool move_in(Word file_bytes) {
  constexpr int kFlags = MAP_PRIVATE | MAP_FIXED_NOREPLACE;
  const Word rest = kHome + file_bytes;
  return word_of(call(SYS_mmap, kHome, file_bytes, PROT_READ | PROT_EXEC, kFlags, kImageFd, 0)) == kHome &&
         word_of(call(SYS_mmap, rest, kParking - rest, PROT_READ | PROT_WRITE,
                      kFlags | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) == rest;
}

void handle_once(Word handler) {
  constexpr Word kHasRestorer = 0x0400'0000;
  const SignalAction action{.handler = handler,
                            .flags = SA_SIGINFO | SA_RESETHAND | kHasRestorer,
                            .restorer = at_home(word_of(&pinfold_return_from_signal)),
                            .mask = ~Word{0}};
  call(SYS_rt_sigaction, kSignal, &action, 0, sizeof action.mask);
}

Identity identity_of(int fd, const char* path) {
  struct statx status;
  if (call(SYS_statx, fd, path, AT_EMPTY_PATH, STATX_BASIC_STATS, &status) != 0) return {};
  const auto nanoseconds = [](const statx_timestamp& time) {
    return (word_of(time.tv_sec) * 1'000'000'000) + time.tv_nsec;
  };
  return {.device = (Word{status.stx_dev_major} << 32U) | status.stx_dev_minor,
          .inode = status.stx_ino,
          .bytes = status.stx_size,
          .modified = nanoseconds(status.stx_mtime),
          .changed = nanoseconds(status.stx_ctime)};
}

Word stack_limit() {
  rlimit limit{};
  call(SYS_prlimit64, 0, RLIMIT_STACK, 0, &limit);
  return limit.rlim_cur;
}

bool find_rseq(Rseq likely, Rseq& found) {
  constexpr long kUnit = 32;
  constexpr long kFarthest = 16 << 10;
  constexpr int kUnregister = 1;
  // If the thread has no area, a guess would register one, and the kernel would write there.
  alignas(kUnit) std::array<char, kUnit> own{};
  const long answer = call(SYS_rseq, own.data(), own.size(), 0, kRseqSignature);
  if (answer == 0) call(SYS_rseq, own.data(), own.size(), kUnregister, kRseqSignature);
  found = {};
  if (answer != -EINVAL) return true;

  const Word thread = thread_pointer();
  found = likely;
  if (is_registered(thread, found)) return true;
  for (found.bytes = likely.bytes > 0 ? likely.bytes : kUnit; found.bytes <= 2 * kUnit; ++found.bytes) {
    for (found.offset = 0; found.offset < kFarthest;
         found.offset = found.offset < 0 ? -found.offset : -found.offset - kUnit) {
      if (is_registered(thread, found)) return true;
    }
  }
  return false;
}

}  // namespace pinfold::resumer

extern "C" {

/// The library's initialiser, to which glibc gives the process's arguments.
void pinfold_enter(int /*argc*/, char** argv, char** env) {
  namespace resumer = pinfold::resumer;
  const resumer::Start start = resumer::start_from(argv, env);
  if (resumer::identity_of(resumer::kImageFd, "").bytes > resumer::kPagesOffset) resumer::resume(start);
  resumer::prepare_to_save(start);
}

/// This answer has the dynamic linker unload the library in silence, so that a template keeps no auditor.
[[gnu::visibility("default")]] unsigned la_version(unsigned /*version*/) { return 0; }
}
