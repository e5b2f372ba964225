#include "isolation/init/open_drafts.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <chrono>
#include <csignal>
#include <new>
#include <thread>

#include "base/error.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"

namespace pinfold::init {
namespace {

/// This is well within the time that the supervisor gives a stop.
constexpr std::chrono::seconds kTidyingTimeout(5);
constexpr std::chrono::milliseconds kTidyingPoll(2);

}  // namespace

OpenDrafts& OpenDrafts::make_shared() {
  void* const memory =
      ::mmap(nullptr, sizeof(OpenDrafts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw base::Failure(errno, "map the count of drafts");
  return *new (memory) OpenDrafts;
}

bool OpenDrafts::await_request(int channel) const {
  // The signal only wakes it, since a command can send one too.
  const base::Fd woken = base::watch_signals({SIGCONT});
  std::array<pollfd, 2> watched{{{channel, POLLIN, 0}, {woken.get(), POLLIN, 0}}};
  while (!stopping_ && watched[0].revents == 0) {
    if (::poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) throw base::Failure(errno, "poll");
    base::drain_signals(woken.get());
  }
  return !stopping_;
}

void OpenDrafts::await_tidying(const std::set<pid_t>& reapers) {
  stopping_ = true;
  if (count_ == 0) return;
  signal_descendants(SIGSTOP);
  for (const pid_t reaper : reapers) ::kill(reaper, SIGCONT);
  const auto end = std::chrono::steady_clock::now() + kTidyingTimeout;
  while (count_ > 0 && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(kTidyingPoll);
}

void OpenDrafts::reset() {
  count_ = 0;
  stopping_ = false;
}

}  // namespace pinfold::init
