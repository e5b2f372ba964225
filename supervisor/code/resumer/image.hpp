// A template's file, and the place in memory from which the resumer works.
//
//   the file      this library | `Header` | saved pages
//   at `kHome`    this library | `Header` | `Work`, with a stack | room to park the vDSO
//
// The file is the library too, so one descriptor brings both. Before a template is saved there is only the
// library.
#pragma once

#include <linux/prctl.h>

#include <array>

#include "supervisor/code/resumer/system.hpp"

namespace pinfold::resumer {

inline constexpr int kScriptFd = 3;
inline constexpr int kChannelFd = 4;
inline constexpr int kImageFd = 5;
/// The loader raises it to have the process saved; and after a resume, to have its variables shown in /proc.
inline constexpr int kSignal = 63;
inline constexpr int kSignalCount = 64;

/// No page is larger.
inline constexpr Word kAlignment = 64 << 10;

constexpr Word round_up(Word value, Word unit) { return (value + unit - 1) / unit * unit; }

/// What changes when a file is replaced or written to.
struct Identity {
  Word device = 0;
  Word inode = 0;
  Word bytes = 0;
  Word modified = 0;
  Word changed = 0;

  bool operator==(const Identity&) const = default;
};

/// One step in putting the memory back.
struct Step {
  enum class Kind : std::uint8_t {
    /// Opens `Header::files[offset]` for the steps that follow.
    kOpen,
    kMapFile,
    kMapZeros,
    kMapImage,
    kCopyImage,
    kProtect,
    /// `flags` is the advice.
    kAdvise,
  };

  Kind kind;
  std::uint8_t protection;
  std::uint32_t flags;
  Word start;
  Word bytes;
  Word offset;
};

struct File {
  Identity identity;
  /// An offset in `Header::text`.
  Word path;
};

struct Range {
  Word start;
  Word bytes;
};

/// As the kernel has it.
struct SignalAction {
  Word handler;
  Word flags;
  Word restorer;
  Word mask;
};

/// Where the thread's area for restartable sequences is, from the thread pointer. `bytes` is 0 if it has
/// none.
struct Rseq {
  long offset = 0;
  Word bytes = 0;
};

template <class T, std::size_t kMost>
struct List {
  std::size_t count;
  std::array<T, kMost> items;

  [[nodiscard]] const T* begin() const { return items.data(); }
  [[nodiscard]] const T* end() const { return items.data() + count; }
  /// Returns false if it is full.
  [[nodiscard]] bool add(const T& item) {
    if (count == kMost) return false;
    items[count++] = item;
    return true;
  }
};

struct Header {
  Identity program;
  Word user;
  Word group;
  Word stack_limit;

  Word frame;
  Word thread_pointer;
  Word thread_id_address;
  Range robust_list;
  Rseq rseq;
  prctl_mm_map layout;
  std::array<Word, 64> auxiliary_vector;
  std::array<SignalAction, kSignalCount> actions;
  Word vdso;
  /// The vDSO and its data, which can only be moved.
  List<Range, 4> kernel_ranges;

  /// `text` starts with the variables that the process was started with.
  Word environment_bytes;
  List<Step, 4096> steps;
  List<File, 512> files;
  List<char, 128 << 10> text;
};

/// What the kernel gave the new process.
struct Start {
  char** argv;
  /// Without the variable that loaded this library.
  char** env;
  const char* program;
  Word vdso;
  Word page_bytes;
};

inline constexpr Word kLibraryBytes = kAlignment;
inline constexpr Word kPagesOffset = kLibraryBytes + round_up(sizeof(Header), kAlignment);

/// The kernel puts nothing near here of its own accord, whatever the size of the address space.
inline constexpr Word kHome = Word{256} << 30U;
inline constexpr Word kWork = kHome + kPagesOffset;
inline constexpr Word kWorkBytes = 8 << 20;
inline constexpr Word kParking = kWork + kWorkBytes;
inline constexpr Word kHomeEnd = kParking + (1 << 20);

inline Header& header() { return *at<Header>(kHome + kLibraryBytes); }

/// Where one of this library's functions is in its mapping at `kHome`.
Word at_home(Word function);
/// Maps the file's first `file_bytes` at `kHome`, and empty memory from there to `kParking`.
bool move_in(Word file_bytes);
/// Handles the next `kSignal`, with all signals blocked. `handler` is an address at `kHome`.
void handle_once(Word handler);
/// An empty `path` means `fd` itself. It is all zeros if there is no such file.
Identity identity_of(int fd, const char* path);
Word stack_limit();
/// Tries `likely` first. Returns false if the thread has an area that cannot be found.
bool find_rseq(Rseq likely, Rseq& found);

/// Has the process saved when it raises `kSignal`.
void prepare_to_save(const Start& start);
/// Turns the process into the saved one, or else starts its program again without this library.
[[noreturn]] void resume(const Start& start);

}  // namespace pinfold::resumer
