#include "supervisor/code/resumer/system.hpp"

#ifdef __x86_64__
#include <asm/prctl.h>
#endif

// The compiler makes calls to these of its own accord.
extern "C" {

void* memcpy(void* to, const void* from, std::size_t bytes) {
  for (std::size_t index = 0; index < bytes; ++index)
    static_cast<char*>(to)[index] = static_cast<const char*>(from)[index];
  return to;
}

void* memset(void* to, int value, std::size_t bytes) {
  for (std::size_t index = 0; index < bytes; ++index)
    static_cast<char*>(to)[index] = static_cast<char>(value);
  return to;
}

int memcmp(const void* one, const void* other, std::size_t bytes) {
  for (std::size_t index = 0; index < bytes; ++index) {
    const int difference =
        static_cast<const unsigned char*>(one)[index] - static_cast<const unsigned char*>(other)[index];
    if (difference != 0) return difference;
  }
  return 0;
}
}

#define PINFOLD_TEXT_OF(number) #number
#define PINFOLD_NUMBER(name) PINFOLD_TEXT_OF(name)
#define PINFOLD_FUNCTION(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"

// clang-format off
#ifdef __x86_64__
asm(".pushsection .text\n"
    PINFOLD_FUNCTION(pinfold_system_call)
    "  mov %rcx, %r10\n"
    "  mov 8(%rsp), %rax\n"
    "  syscall\n"
    "  ret\n"
    PINFOLD_FUNCTION(pinfold_call_on_stack)
    "  mov %rsi, %rsp\n"
    "  call *%rdi\n"
    PINFOLD_FUNCTION(pinfold_unmap_and_return)
    "  mov %rdx, %rsp\n"
    "  mov $" PINFOLD_NUMBER(SYS_munmap) ", %eax\n"
    "  syscall\n"
    PINFOLD_FUNCTION(pinfold_return_from_signal)
    "  mov $" PINFOLD_NUMBER(SYS_rt_sigreturn) ", %eax\n"
    "  syscall\n"
    ".popsection");
#else
asm(".pushsection .text\n"
    ".balign 4\n"
    PINFOLD_FUNCTION(pinfold_system_call)
    "  mov x8, x6\n"
    "  svc 0\n"
    "  ret\n"
    PINFOLD_FUNCTION(pinfold_call_on_stack)
    "  mov sp, x1\n"
    "  blr x0\n"
    PINFOLD_FUNCTION(pinfold_unmap_and_return)
    "  mov sp, x2\n"
    "  mov x8, " PINFOLD_NUMBER(SYS_munmap) "\n"
    "  svc 0\n"
    PINFOLD_FUNCTION(pinfold_return_from_signal)
    "  mov x8, " PINFOLD_NUMBER(SYS_rt_sigreturn) "\n"
    "  svc 0\n"
    ".popsection");
#endif
// clang-format on

namespace pinfold::resumer {

void exit_with(int status) {
  for (;;) call(SYS_exit_group, status);
}

#ifdef __x86_64__

Word thread_pointer() {
  Word address = 0;
  call(SYS_arch_prctl, ARCH_GET_FS, &address);
  return address;
}

void set_thread_pointer(Word address) { call(SYS_arch_prctl, ARCH_SET_FS, address); }

Word signal_frame(const void* /*info*/, const void* context) { return word_of(context); }

Word requested_features() {
  constexpr int kGetPermittedState = 0x1022;
  constexpr int kGetShadowStack = 0x5005;
  Word state = 0;
  Word shadow_stack = 0;
  call(SYS_arch_prctl, kGetPermittedState, &state);
  call(SYS_arch_prctl, kGetShadowStack, &shadow_stack);
  return state | (shadow_stack << 32U);
}

#else

Word thread_pointer() {
  Word address = 0;
  asm volatile("mrs %0, tpidr_el0" : "=r"(address));
  return address;
}

void set_thread_pointer(Word address) { asm volatile("msr tpidr_el0, %0" : : "r"(address)); }

Word signal_frame(const void* info, const void* /*context*/) { return word_of(info); }

Word requested_features() {
  constexpr int kGetTaggedAddresses = 56;
  return word_of(call(SYS_prctl, kGetTaggedAddresses));
}

#endif

std::size_t length_of(const char* text) {
  std::size_t length = 0;
  while (text[length] != '\0') ++length;
  return length;
}

bool starts_with(const char* text, const char* start) {
  for (; *start != '\0'; ++text, ++start) {
    if (*text != *start) return false;
  }
  return true;
}

bool is_same(const char* one, const char* other) {
  return starts_with(one, other) && one[length_of(other)] == '\0';
}

}  // namespace pinfold::resumer
