#include "isolation/guard/presence.hpp"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace pinfold::guard {
namespace {

/// A command can take such locks too. That only makes the guard trust less.
constexpr int kMaxLocksRead = 256;

std::int64_t earliest_lock(int folder) {
  std::int64_t since = Presence::kNever;
  for (int count = 0; count < kMaxLocksRead && since > 0; ++count) {
    flock earlier{.l_type = F_WRLCK, .l_len = since};
    if (::fcntl(folder, F_OFD_GETLK, &earlier) != 0 || earlier.l_type == F_UNLCK) return since;
    since = earlier.l_start;
  }
  return 0;
}

}  // namespace

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Presence::add(int dir, const char* path) {
  if (base::Fd folder(::openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)); folder)
    folders_.push_back(std::move(folder));
}

void Presence::enter() {
  if (std::exchange(entered_, true)) return;
  const flock mark{.l_type = F_RDLCK, .l_start = nanoseconds_now(), .l_len = 1};
  for (const base::Fd& folder : folders_) ::fcntl(folder.get(), F_OFD_SETLK, &mark);
}

void Presence::leave() {
  if (!std::exchange(entered_, false)) return;
  const flock all{.l_type = F_UNLCK};
  for (const base::Fd& folder : folders_) ::fcntl(folder.get(), F_OFD_SETLK, &all);
}

std::int64_t Presence::others_since() const {
  std::int64_t since = kNever;
  for (const base::Fd& folder : folders_) since = std::min(since, earliest_lock(folder.get()));
  return since;
}

}  // namespace pinfold::guard
