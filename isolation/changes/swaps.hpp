// Carries out a journal's steps on the host, or takes them back.
//
// Each new file, or new folder with all that it holds, is first made whole under a temporary name beside its
// place. One rename then swaps it in, and leaves what it displaced under a temporary name. So going back
// needs no free space, and how far a killed helper got can be told from the names alone.
//
// Nothing under such a name is removed unless the set has a copy. An edit that the host made at the last
// moment is put back, or else kept as NAME.kept-TAG. So is all that a rollback finds displaced.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "isolation/changes/chain.hpp"
#include "isolation/changes/durable.hpp"

namespace pinfold::changes {

class Swaps {
 public:
  enum class Outcome : std::uint8_t { kCommitted, kRolledBack };

  Swaps(const Setup& setup, const Journal& journal);

  /// Makes the new files. Those that will replace others are given to `durable`.
  void prepare(Durable& durable) const;
  /// Stops at a path that the host has changed since it was checked, and returns that.
  [[nodiscard]] std::optional<std::string> swap_in() const;
  [[nodiscard]] bool are_all_swapped() const;
  void swap_back() const;
  /// Gives a lasting name to each temporary file that the set could not bring back.
  void keep_strangers(Outcome outcome) const;
  void remove_temporaries() const;

 private:
  struct Swap {
    const Step* step;
    /// The steps inside a folder that comes or goes.
    std::span<const Step> below;
    /// The new file is made here. After an exchange, this is the displaced one.
    std::string fresh;
    /// A file that is displaced by a plain rename goes here.
    std::string aside;

    [[nodiscard]] bool is_mode_change() const { return step->from.is_folder() && step->to.is_folder(); }
  };

  /// Which version of the steps a tree is compared with.
  using Side = Version Step::*;
  enum class Match : std::uint8_t { kWhole, kPart };

  [[nodiscard]] bool holds(const std::string& place, const Swap& swap, Side side, Match match) const;
  [[nodiscard]] bool exists(const std::string& path) const;
  [[nodiscard]] bool swap_in(const Swap& swap) const;
  [[nodiscard]] bool is_swapped(const Swap& swap) const;
  void swap_back(const Swap& swap) const;

  const Setup& setup_;
  const Journal& journal_;
  std::vector<Swap> swaps_;
};

}  // namespace pinfold::changes
