// Saving a process to the template's file. It happens in a signal handler, as a signal's frame holds every
// register: to resume is to put the memory back and return from that handler. Whatever could not be put back
// ends the process with an error, and then there is no template.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "supervisor/code/resumer/image.hpp"

namespace pinfold::resumer {
namespace {

/// What a new process gets from init and not from the template, so the saved one must not have changed it.
struct Inherited {
  std::array<Word, 2 * RLIM_NLIMITS> limits{};
  std::array<Word, 16> cores{};
  std::array<char, 16> name{};
  Identity folder;
  long umask = 0;
  long priority = 0;
  long dumpable = 0;
  long huge_pages = 0;
  long barriers = 0;
  Word features = 0;

  bool operator==(const Inherited&) const = default;
};

struct Notes {
  Inherited inherited;
  Word page_bytes;
  /// How much of the file has been written.
  Word file_bytes;
  /// The path of the last `kOpen`.
  const char* open_path;
  std::array<char, 6 << 20> text;
};
static_assert(sizeof(Notes) <= kWorkBytes);

Notes& notes() { return *at<Notes>(kWork); }

void require(bool condition) {
  if (!condition) exit_with(1);
}

Inherited inherited_now() {
  constexpr int kGetBarrierRegistrations = 1 << 9;
  Inherited now{.folder = identity_of(AT_FDCWD, "."),
                .umask = call(SYS_umask, 0),
                .priority = call(SYS_getpriority, PRIO_PROCESS, 0),
                .dumpable = call(SYS_prctl, PR_GET_DUMPABLE),
                .huge_pages = call(SYS_prctl, PR_GET_THP_DISABLE),
                .barriers = call(SYS_membarrier, kGetBarrierRegistrations),
                .features = requested_features()};
  call(SYS_umask, now.umask);
  for (std::size_t limit = 0; limit < RLIM_NLIMITS; ++limit)
    call(SYS_prlimit64, 0, limit, 0, &now.limits[2 * limit]);
  call(SYS_sched_getaffinity, 0, sizeof now.cores, now.cores.data());
  call(SYS_prctl, PR_GET_NAME, now.name.data());
  return now;
}

Word read_file(const char* path, void* to, Word room) {
  const long fd = call(SYS_openat, AT_FDCWD, path, O_RDONLY);
  Word bytes = 0;
  for (long more = 1; more > 0; bytes += word_of(more)) {
    more = call(SYS_read, fd, word_of(to) + bytes, room - bytes);
    require(more >= 0 && bytes < room);
  }
  call(SYS_close, fd);
  return bytes;
}

/// It lasts until the next call.
char* text_of(const char* path) {
  auto& text = notes().text;
  text[read_file(path, text.data(), text.size())] = '\0';
  return text.data();
}

/// Cuts the next piece off `text`, with the separators that follow it.
char* cut(char*& text, char separator) {
  char* const piece = text;
  while (*text != '\0' && *text != separator) ++text;
  while (*text == separator) *text++ = '\0';
  return piece;
}

Word number_in(const char* text, Word base) {
  Word number = 0;
  for (; *text != '\0'; ++text)
    number = (number * base) + word_of(*text <= '9' ? *text - '0' : *text - 'a' + 10);
  return number;
}

Word add_text(const char* text) {
  const Word offset = header().text.count;
  do {
    require(header().text.add(*text));
  } while (*text++ != '\0');
  return offset;
}

/// One entry of /proc/self/smaps.
struct Mapping {
  Word start = 0;
  Word end = 0;
  Word offset = 0;
  Word inode = 0;
  const char* name = nullptr;
  std::uint8_t protection = 0;
  std::uint32_t flags = 0;
  std::uint32_t advice = 0;
  bool is_shared = false;
  bool is_wiped_on_fork = false;
  /// It is locked, sealed, a device's, or special in some other way.
  bool is_special = false;
};

void take_flags(char* flags, Mapping& mapping) {
  constexpr std::uint8_t kGuardedBranches = 0x10;
  while (*flags != '\0') {
    const char* const flag = cut(flags, ' ');
    const auto is = [flag](auto... names) { return (is_same(flag, names) || ...); };
    if (is("rd")) mapping.protection |= PROT_READ;
    if (is("wr")) mapping.protection |= PROT_WRITE;
    if (is("ex")) mapping.protection |= PROT_EXEC;
    if (is("bt")) mapping.protection |= kGuardedBranches;
    if (is("gd")) mapping.flags |= MAP_GROWSDOWN;
    if (is("nr")) mapping.flags |= MAP_NORESERVE;
    if (is("hg")) mapping.advice = MADV_HUGEPAGE;
    if (is("nh")) mapping.advice = MADV_NOHUGEPAGE;
    if (is("ms")) mapping.is_shared = true;
    if (is("wf")) mapping.is_wiped_on_fork = true;
    if (is("sh", "pf", "io", "lo", "lf", "ht", "mm", "um", "uw", "ui", "mt", "ss", "sl", "gu"))
      mapping.is_special = true;
  }
}

Mapping cut_mapping(char*& text) {
  char* line = cut(text, '\n');
  Mapping mapping;
  mapping.start = number_in(cut(line, '-'), 16);
  mapping.end = number_in(cut(line, ' '), 16);
  cut(line, ' ');
  mapping.offset = number_in(cut(line, ' '), 16);
  cut(line, ' ');
  mapping.inode = number_in(cut(line, ' '), 10);
  mapping.name = line;
  do {
    require(*text != '\0');
    line = cut(text, '\n');
  } while (!starts_with(line, "VmFlags:"));
  take_flags(line, mapping);
  return mapping;
}

/// Tells which pages the process has written to.
class PageMap {
 public:
  bool is_written(Word address) {
    constexpr Word kPresent = Word{1} << 63U;
    constexpr Word kSwapped = Word{1} << 62U;
    constexpr Word kOfFile = Word{1} << 61U;
    const Word page = address / notes().page_bytes;
    if (page < first_ || page >= first_ + count_) {
      const long bytes = call(SYS_pread64, fd_, entries_.data(), sizeof entries_, page * sizeof(Word));
      require(bytes > 0);
      first_ = page;
      count_ = word_of(bytes) / sizeof(Word);
    }
    const Word entry = entries_[page - first_];
    return (entry & (kPresent | kSwapped)) != 0 && (entry & kOfFile) == 0;
  }

  bool has_written(const Mapping& mapping) {
    for (Word page = mapping.start; page < mapping.end; page += notes().page_bytes) {
      if (is_written(page)) return true;
    }
    return false;
  }

 private:
  long fd_ = call(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY);
  Word first_ = 0;
  Word count_ = 0;
  std::array<Word, 512> entries_{};
};

void add_step(Step::Kind kind, const Mapping& mapping, std::uint32_t flags, Word offset = 0) {
  require(header().steps.add(
      {kind, mapping.protection, flags, mapping.start, mapping.end - mapping.start, offset}));
}

/// Writes that memory to the file, and has it mapped or copied from there.
void save_pages(Step::Kind kind, Word start, Word bytes, std::uint8_t protection) {
  const Word offset = notes().file_bytes;
  require(word_of(call(SYS_pwrite64, kImageFd, start, bytes, offset)) == bytes);
  notes().file_bytes += bytes;
  auto& steps = header().steps;
  Step& last = steps.items[std::max<std::size_t>(steps.count, 1) - 1];
  if (last.kind == kind && last.protection == protection && last.start + last.bytes == start) {
    last.bytes += bytes;
  } else {
    require(steps.add({kind, protection, 0, start, bytes, offset}));
  }
}

void save_file_mapping(const Mapping& mapping, PageMap& pages) {
  // A file that has been deleted, or has no name, is not at that path.
  const Identity identity = identity_of(AT_FDCWD, mapping.name);
  require(mapping.name[0] == '/' && identity.inode == mapping.inode);
  if (notes().open_path == nullptr || !is_same(notes().open_path, mapping.name)) {
    notes().open_path = mapping.name;
    add_step(Step::Kind::kOpen, mapping, 0, header().files.count);
    require(header().files.add({identity, add_text(mapping.name)}));
  }
  if (pages.has_written(mapping)) {
    save_pages(Step::Kind::kMapImage, mapping.start, mapping.end - mapping.start, mapping.protection);
  } else {
    add_step(Step::Kind::kMapFile, mapping, mapping.is_shared ? MAP_SHARED : MAP_PRIVATE, mapping.offset);
  }
}

/// The size of the pool of Python's object allocator that starts at `page`, or 0 if none does.
Word pool_bytes_at(Word page) {
  struct PoolHeader {
    std::array<Word, 4> count_and_links;
    std::uint32_t arena;
    std::uint32_t size_class;
    std::uint32_t next_offset;
    std::uint32_t last_offset;
  };
  constexpr Word kSizeClasses = 32;
  constexpr Word kSizeStep = 16;
  const PoolHeader& pool = *at<PoolHeader>(page);
  const Word bytes = pool.last_offset + ((pool.size_class + Word{1}) * kSizeStep);
  const bool fits = pool.size_class < kSizeClasses && (bytes == (4 << 10) || bytes == (16 << 10)) &&
                    page % bytes == 0 && pool.next_offset > sizeof pool && pool.next_offset <= bytes;
  return fits && bytes % notes().page_bytes == 0 ? bytes : 0;
}

/// A private mapping of the file is not quite anonymous memory: MADV_DONTNEED brings back the file's bytes in
/// place of zeros, and mremap grows it into the rest of the file. So only memory whose owner is known to rely
/// on neither is mapped, which is most of it: the program's own variables, malloc's main heap, and Python's
/// pools. All else is copied.
void save_anonymous(const Mapping& mapping, PageMap& pages) {
  const prctl_mm_map& layout = header().layout;
  const Word page_bytes = notes().page_bytes;
  if (mapping.start >= layout.start_data && mapping.end <= round_up(layout.brk, page_bytes) &&
      !mapping.is_wiped_on_fork)
    return save_pages(Step::Kind::kMapImage, mapping.start, mapping.end - mapping.start, mapping.protection);

  const bool has_content = !mapping.is_wiped_on_fork && pages.has_written(mapping);
  Mapping writable = mapping;
  if (has_content) writable.protection |= PROT_WRITE;
  add_step(Step::Kind::kMapZeros, writable, mapping.flags);
  if (mapping.advice != 0) add_step(Step::Kind::kAdvise, mapping, mapping.advice);
  if (mapping.is_wiped_on_fork) add_step(Step::Kind::kAdvise, mapping, MADV_WIPEONFORK);
  if (!has_content) return;
  require((mapping.protection & PROT_READ) != 0);

  // What is below the frame on the stack is this handler's own.
  const bool is_stack = header().frame >= mapping.start && header().frame < mapping.end;
  Word page = is_stack ? header().frame / page_bytes * page_bytes : mapping.start;
  while (page < mapping.end) {
    const bool is_written = pages.is_written(page);
    const Word pool_bytes = is_written && !is_stack ? pool_bytes_at(page) : 0;
    if (pool_bytes > 0 && page + pool_bytes <= mapping.end) {
      save_pages(Step::Kind::kMapImage, page, pool_bytes, writable.protection);
      page += pool_bytes;
      continue;
    }
    if (is_written &&
        std::any_of(at<Word>(page), at<Word>(page + page_bytes), [](Word word) { return word != 0; }))
      save_pages(Step::Kind::kCopyImage, page, page_bytes, 0);
    page += page_bytes;
  }
  if (writable.protection != mapping.protection) add_step(Step::Kind::kProtect, mapping, 0);
}

void save_memory() {
  PageMap pages;
  for (char* text = text_of("/proc/self/smaps"); *text != '\0';) {
    const Mapping mapping = cut_mapping(text);
    if ((mapping.start >= kHome && mapping.end <= kParking) || is_same(mapping.name, "[vsyscall]")) continue;
    require(mapping.end <= kHome || mapping.start >= kHomeEnd);
    if (is_same(mapping.name, "[vdso]") || starts_with(mapping.name, "[vvar")) {
      require(header().kernel_ranges.add({mapping.start, mapping.end - mapping.start}));
      continue;
    }
    require(!mapping.is_special);
    if (mapping.inode != 0) {
      save_file_mapping(mapping, pages);
    } else {
      require(!mapping.is_shared);
      save_anonymous(mapping, pages);
    }
  }
}

void save_layout() {
  char* text = text_of("/proc/self/stat");
  // The second field is the name, in brackets, which may hold anything.
  for (char* next = text; *next != '\0'; ++next) {
    if (*next == ')') text = next;
  }
  // They are numbered as in proc(5).
  std::array<Word, 52> fields{};
  for (std::size_t field = 2; field < fields.size(); ++field) fields[field] = number_in(cut(text, ' '), 10);
  Header& saved = header();
  const Word vector_bytes =
      read_file("/proc/self/auxv", saved.auxiliary_vector.data(), sizeof saved.auxiliary_vector);
  saved.layout = {.start_code = fields[26],
                  .end_code = fields[27],
                  .start_data = fields[45],
                  .end_data = fields[46],
                  .start_brk = fields[47],
                  .brk = word_of(call(SYS_brk, 0)),
                  .start_stack = fields[28],
                  .arg_start = fields[48],
                  .arg_end = saved.layout.arg_end,
                  .env_start = fields[50],
                  .env_end = fields[51],
                  .auxv_size = static_cast<std::uint32_t>(vector_bytes),
                  .exe_fd = ~0U};
}

void save_thread() {
  Header& saved = header();
  saved.thread_pointer = thread_pointer();
  require(call(SYS_prctl, PR_GET_TID_ADDRESS, &saved.thread_id_address) == 0 &&
          saved.thread_id_address != 0 && *at<int>(saved.thread_id_address) == call(SYS_gettid));
  require(call(SYS_get_robust_list, 0, &saved.robust_list.start, &saved.robust_list.bytes) == 0);
  require(find_rseq({}, saved.rseq));
  int signal = 0;
  for (SignalAction& action : saved.actions) call(SYS_rt_sigaction, ++signal, 0, &action, sizeof action.mask);
}

[[noreturn]] void save(int /*signal*/, const void* info, const void* context) {
  require(inherited_now() == notes().inherited);
  header().frame = signal_frame(info, context);
  save_thread();
  save_layout();
  save_memory();
  require(call(SYS_pwrite64, kImageFd, &header(), sizeof(Header), kLibraryBytes) == sizeof(Header));
  exit_with(0);
}

}  // namespace

void prepare_to_save(const Start& start) {
  require(move_in(kLibraryBytes));
  notes().inherited = inherited_now();
  notes().page_bytes = start.page_bytes;
  notes().file_bytes = kPagesOffset;
  Header& saved = header();
  saved.program = identity_of(AT_FDCWD, start.program);
  saved.user = word_of(call(SYS_getuid));
  saved.group = word_of(call(SYS_getgid));
  saved.stack_limit = stack_limit();
  saved.vdso = start.vdso;
  for (char* const* variable = start.env; *variable != nullptr; ++variable) add_text(*variable);
  saved.environment_bytes = saved.text.count;
  // The arguments of a cold start end with the script.
  for (char* const* word = start.argv; *word != nullptr && saved.layout.arg_end == 0; ++word) {
    if (is_same(*word, "/dev/fd/3")) saved.layout.arg_end = word_of(*word) + length_of(*word) + 1;
  }
  handle_once(at_home(word_of(&save)));
}

}  // namespace pinfold::resumer
