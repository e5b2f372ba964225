// What the kernel can tell of a failed command's meetings with the sandbox, even if the command said nothing.
// None of it waits for the workspace, whose file system may hang.
#pragma once

#include <cstdint>

#include "isolation/init_messages.hpp"

namespace pinfold::init {

class Witness {
 public:
  /// In a fresh sandbox every count starts at 0, so nothing is read unless the command fails.
  Witness(Watchlist watchlist, bool lasting);

  /// Notes how things stand, so that what came before is not laid to the next call of a context.
  void begin() noexcept;
  /// It has less in it if something cannot be read.
  [[nodiscard]] Evidence evidence() const noexcept;

 private:
  struct Counts {
    std::uint64_t no_routes = 0;
    std::uint64_t unheard_datagrams = 0;
    /// A bit for each of the watchlist's folders.
    std::uint64_t full_folders = 0;
  };

  [[nodiscard]] Counts count() const;

  Watchlist watchlist_;
  bool lasting_;
  Counts before_;
};

}  // namespace pinfold::init
