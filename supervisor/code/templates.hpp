// Templates: the memory of a Python that has started and imported its preloads, in a sealed file. A new
// process maps that in place of starting; resumer/entry.cpp says how.
//
// A template is made in a sandbox of its own, which has no workspace and never runs a caller's code. Its
// copies share a hash seed and an address layout, so it serves one caller and profile only.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "supervisor/code/ahead.hpp"
#include "supervisor/sandbox/pool.hpp"

namespace pinfold::supervisor {

class Templates {
 public:
  /// Give it only to a fresh sandbox, where it is closed before any code runs. The seals keep its content,
  /// but a process that held it could still lock it or change its mode.
  using Image = std::shared_ptr<const base::Fd>;

  Templates(Pool& pool, const Bounds& bounds);

  /// Counts a request. From the second of a kind on, it has the template made in the background if there is
  /// none.
  void note_demand(const std::shared_ptr<const Recipe>& recipe, const Pool::Order& order);
  /// It is null if there is none now.
  [[nodiscard]] Image find(const Recipe& recipe) const;
  /// For an image whose files have changed.
  void drop(const Recipe& recipe, const Image& image);
  /// Drops them all. From now on, only what is planned under `policy` gets one.
  void reset(policy::Shared policy);

 private:
  struct Kind {
    std::uint32_t owner = 0;
    Image image;
    std::uint64_t bytes = 0;
    loop::Clock::time_point used;
    /// When it was last made or tried, and how long to wait from then before the next try.
    loop::Clock::time_point tried;
    std::chrono::seconds pause{0};
  };
  struct Made {
    Image image;
    std::uint64_t bytes = 0;
  };

  loop::Task<void> make(std::shared_ptr<const Recipe> recipe, policy::Caller caller,
                        std::shared_ptr<base::Fd> connection);
  /// Returns no image if the interpreter cannot be saved.
  loop::Task<Made> save(const Recipe& recipe, const policy::Caller& caller,
                        std::shared_ptr<base::Fd> connection);
  /// It bounds what is remembered of a caller who has ever new kinds.
  void forget_oldest_without_image(std::uint32_t owner);
  /// Drops idle images until one of that size fits. Returns false if it does not.
  bool make_room(std::uint32_t owner, std::uint64_t bytes);
  void expire();

  Pool& pool_;
  bool enabled_;
  std::chrono::milliseconds expiry_;
  policy::Shared policy_;
  std::map<std::string, Kind> kinds_;
  /// The callers for whom one is being made.
  std::set<std::uint32_t> making_;
  loop::Timer timer_;
};

}  // namespace pinfold::supervisor
