// One piece of a file on its way into or out of a lasting sandbox. A reaper does the opening and the copying.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "supervisor/calls/admission.hpp"

namespace pinfold::supervisor {

class Transfers {
 public:
  /// Takes the bytes that have been read so far, so that they need not all be held.
  using Sink = std::function<loop::Task<void>(const std::string&)>;

  struct Read {
    Decision decision;
    /// Those that no sink has taken.
    std::string bytes;
    init::Transferred done;
  };

  Transfers(Admission& admission, Log& log) : admission_(admission), log_(log) {}

  /// `handle` names the sandbox. Follow it with `record_read`.
  loop::Task<Read> read(Job& job, const std::string& handle, init::ReadFile request, Sink sink = nullptr);
  /// `members` gives what the record says besides who read which file, and goes through `read`'s bytes.
  loop::Task<void> record_read(Job& job, const Read& read, std::string_view type, const std::string& handle,
                               const std::string& path, Log::Members members);

  /// Writes that have a place in the same `line` go one at a time, so that chunks need not wait for each
  /// other's replies.
  loop::Task<protocol::FileWriteResult> write(Job& job, const std::string& handle, init::WriteFile request,
                                              std::string bytes, Chunk chunk,
                                              std::shared_ptr<loop::Turnstile> line);

 private:
  Admission& admission_;
  Log& log_;
};

}  // namespace pinfold::supervisor
