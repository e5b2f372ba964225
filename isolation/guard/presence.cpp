#include "isolation/guard/presence.hpp"

#include <fcntl.h>

#include <chrono>

namespace pinfold::guard {
namespace {

/// A command can take such locks too. That only makes the guard trust less.
constexpr int kMaxLocksRead = 256;

}  // namespace

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Presence::Presence() : folder_(::open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

void Presence::enter() {
  if (entered_) return;
  const flock mark{.l_type = F_RDLCK, .l_start = nanoseconds_now(), .l_len = 1};
  entered_ = ::fcntl(folder_.get(), F_OFD_SETLK, &mark) == 0;
}

void Presence::leave() {
  const flock all{.l_type = F_UNLCK};
  if (entered_) ::fcntl(folder_.get(), F_OFD_SETLK, &all);
  entered_ = false;
}

std::int64_t Presence::others_since() const {
  std::int64_t since = kNever;
  for (int count = 0; count < kMaxLocksRead && since > 0; ++count) {
    flock earlier{.l_type = F_WRLCK, .l_len = since};
    if (::fcntl(folder_.get(), F_OFD_GETLK, &earlier) != 0 || earlier.l_type == F_UNLCK) return since;
    since = earlier.l_start;
  }
  return 0;
}

}  // namespace pinfold::guard
