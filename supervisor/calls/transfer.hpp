// One file's way into or out of a lasting sandbox. A reaper does the opening and the copying.
#pragma once

#include <functional>
#include <string>

#include "supervisor/calls/job.hpp"
#include "supervisor/calls/uploads.hpp"

namespace pinfold::supervisor {

class Transfer final : public Job {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Throws if the policy refuses it.
  Transfer(Services& services, Requester& requester, std::string sandbox, bool writes);

  /// `sink` gets at most `request.max_bytes`, and may throw.
  loop::Task<init::Transferred> read(init::ReadFile request, Sink sink);
  loop::Task<init::Transferred> write(init::WriteFile request, std::string bytes, Chunk chunk);
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }
  /// Makes the record of what was read from `path`.
  void conclude_reading(std::string_view type, const std::string& path, Json members);

 private:
  /// Also finds `handle_`.
  policy::Plan decide();
  [[nodiscard]] Json record(const std::string& path, Json members) const;
  [[nodiscard]] init::Place place() const;
  [[nodiscard]] init::Transferred outcome(const InitState& state, bool in_time) const;

  std::string sandbox_;
  bool writes_;
  Handle handle_;
  policy::Plan plan_;
};

}  // namespace pinfold::supervisor
