// Gives the kernel back what a burst of calls has left free in the heap. Malloc by itself returns only the
// top.
#pragma once

#include <malloc.h>

#include <cstdint>

#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class HeapTrimmer {
 public:
  void count_call() {
    if (++calls_ == kBurst) trim_when_quiet();
  }

 private:
  /// Fewer free too little to be worth the page faults that the next call would take.
  static constexpr std::uint64_t kBurst = 256;
  static constexpr double kQuietSeconds = 0.5;

  void trim_when_quiet() {
    timer_.at(loop::after(kQuietSeconds), [this, seen = calls_] {
      if (calls_ != seen) return trim_when_quiet();
      calls_ = 0;
      (void)::malloc_trim(0);  // It tells only whether there was any to return.
    });
  }

  std::uint64_t calls_ = 0;
  loop::Timer timer_;
};

}  // namespace pinfold::supervisor
