// Threads for work that would hold up the loop, because it is long or because it may block.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor::loop {

/// Whose some work is, and about how many bytes it goes through.
struct Effort {
  /// Less than this takes a fraction of a millisecond, which is hardly more than handing it to a thread.
  static constexpr std::size_t kHeavyBytes = 32 << 10;

  std::uint32_t owner = 0;
  std::size_t bytes = 0;

  /// For work that waits for a disk, or whose cost its size does not show.
  static Effort blocking(std::uint32_t owner) { return {owner, SIZE_MAX}; }
  [[nodiscard]] bool heavy() const { return bytes >= kHeavyBytes; }
};

/// Threads start when they are first needed. The owner with the least under way goes first, and no owner gets
/// the last thread of several, so one caller's work cannot keep another's waiting.
class Workers {
 public:
  using Done = std::function<void(const std::exception_ptr&)>;

  explicit Workers(std::size_t threads, int niceness = 0);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Waits for the work that is under way, and drops the rest.
  ~Workers();

  /// `work` runs and is destroyed on a thread. Then `done` runs on the loop, with what it threw. Without
  /// `done`, this may be called from any thread.
  void submit(std::uint32_t owner, Callback work, Done done = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Those that the whole supervisor shares.
Workers& workers();

/// Runs `work` at once if it is light, and otherwise on a worker. The wait cannot be cancelled, so `work` may
/// use the caller's variables; it must use nothing that the loop may change meanwhile.
Task<void> offload(Effort effort, Callback work);

/// Destroys `value`, on a worker if the effort is heavy: freeing many small parts takes as long as making
/// them.
template <class T>
void discard(Effort effort, T value) {
  if (effort.heavy()) workers().submit(effort.owner, [doomed = std::make_shared<T>(std::move(value))] {});
}

/// Shares an object whose destruction is slow or may block, and is therefore left to a worker.
template <class T>
std::shared_ptr<T> destroyed_by_worker(std::uint32_t owner, std::unique_ptr<T> object) {
  return {object.release(), [owner](T* doomed) { workers().submit(owner, [doomed] { delete doomed; }); }};
}

}  // namespace pinfold::supervisor::loop
