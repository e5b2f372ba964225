// What the kernel can tell of a command's meetings with the sandbox, even if the command said nothing.
// None of it waits for the workspace, whose file system may hang.
#pragma once

#include <cstdint>

#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// For a sandbox that has a network namespace of its own.
Attempts count_attempts();

class Witness {
 public:
  /// In a fresh sandbox every count starts at 0, so nothing is read before the command.
  Witness(Watchlist watchlist, bool lasting);

  /// Notes how things stand, so that what came before is not laid to the next call of a context.
  void begin() noexcept;
  /// It has less in it if something cannot be read.
  [[nodiscard]] Evidence evidence(bool failed) const noexcept;

 private:
  struct Counts {
    Attempts attempts;
    /// A bit for each of the watchlist's folders.
    std::uint64_t full_folders = 0;
  };

  [[nodiscard]] Counts count() const;

  Watchlist watchlist_;
  bool lasting_;
  Counts before_;
};

}  // namespace pinfold::init
