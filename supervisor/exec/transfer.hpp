// One file's way into or out of a lasting sandbox. A keeper does the opening and the copying.
#pragma once

#include <functional>
#include <string>

#include "supervisor/exec/job.hpp"

namespace pinfold::supervisor {

class Transfer final : public Job {
 public:
  using Sink = std::function<void(std::string_view)>;

  Transfer(Services& services, Requester& requester, Handle handle);

  /// `sink` gets at most `request.max_bytes`, and may throw.
  loop::Task<init::Transferred> read(init::ReadFile request, Sink sink);
  loop::Task<init::Transferred> write(init::WriteFile request, std::string bytes);

 private:
  [[nodiscard]] init::Place place() const;
  [[nodiscard]] init::Transferred outcome(const InitState& state, bool in_time) const;

  Handle handle_;
};

}  // namespace pinfold::supervisor
