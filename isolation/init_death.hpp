// The words for an init that ended by itself. The broker and the supervisor each may be the one to see that.
#pragma once

#include <sys/wait.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "base/utf8.hpp"

namespace pinfold::init {

struct Death {
  /// It is unset if init only broke off, or if nobody could tell.
  std::optional<std::int32_t> wait_status;
  /// These bytes may be a hostile program's.
  std::string last_words;
  bool out_of_memory = false;
};

/// For example: exited with status 1, and wrote "...".
inline std::string describe(const Death& death) {
  std::string text = "broke off";
  if (const int status = death.wait_status.value_or(0); WIFSIGNALED(status)) {
    const char* const name = ::sigabbrev_np(WTERMSIG(status));
    text = "was killed by " +
           (name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(WTERMSIG(status)));
  } else if (death.wait_status) {
    text = "exited with status " + std::to_string(WEXITSTATUS(status));
  }
  const std::string words = death.last_words.substr(0, death.last_words.find_last_not_of(" \r\n") + 1);
  return words.empty() ? text : text + ", and wrote \"" + base::printable(words) + "\"";
}

/// The reason to refuse a request whose init never became ready.
inline std::string describe_at_start(const Death& death) {
  if (death.out_of_memory) return "the memory limit is too small for a sandbox";
  return "the sandbox's init died as it started: it " + describe(death);
}

}  // namespace pinfold::init
