// All that the resumer has in place of a C library, and all of it that depends on the processor.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace pinfold::resumer {

using Word = std::uint64_t;

template <class T>
Word word_of(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<Word>(value);
  } else {
    return static_cast<Word>(value);
  }
}

template <class T>
T* at(Word address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): addresses are the subject here.
}

#ifdef __x86_64__
/// What glibc registers its restartable sequences with.
inline constexpr Word kRseqSignature = 0x5305'3053;
#else
inline constexpr Word kRseqSignature = 0xd428'bc00;
#endif

#pragma GCC visibility push(hidden)
extern "C" {
long pinfold_system_call(Word, Word, Word, Word, Word, Word, Word number);
/// Calls `function` on the stack that ends at `top`.
[[noreturn]] void pinfold_call_on_stack(Word function, Word top);
/// Unmaps a range, which may hold the stack, and returns from the signal whose frame is at `frame`.
[[noreturn]] void pinfold_unmap_and_return(Word start, Word bytes, Word frame);
/// Where a signal handler returns to.
void pinfold_return_from_signal();
}
#pragma GCC visibility pop

/// A system call. It returns a negated errno if it fails.
template <class... Arguments>
long call(long number, Arguments... arguments) {
  const std::array<Word, 6> words{word_of(arguments)...};
  return pinfold_system_call(words[0], words[1], words[2], words[3], words[4], words[5], word_of(number));
}

[[noreturn]] void exit_with(int status);

Word thread_pointer();
void set_thread_pointer(Word address);
/// Where the stack pointer must be to return from the signal whose handler got these arguments.
Word signal_frame(const void* info, const void* context);
/// Which of the processor's optional features the process has asked the kernel for.
Word requested_features();

std::size_t length_of(const char* text);
bool starts_with(const char* text, const char* start);
bool is_same(const char* one, const char* other);

}  // namespace pinfold::resumer
