// What a set stands for: its own entries and those that it takes over from the sets before it, with one
// change for each path.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "isolation/changes/chain.hpp"

namespace pinfold::changes {

struct OpenSet {
  std::string id;
  Header header;
  std::shared_ptr<Chain> chain;
  std::uint32_t number = 0;
};

/// The change to one path.
struct Folded {
  /// All of the path's entries, of which those from `first` to `last` give the change.
  const std::vector<const Entry*>* history = nullptr;
  const Entry* first = nullptr;
  const Entry* last = nullptr;
  bool conflicting = false;
  /// For an undo.
  bool is_reversed = false;

  [[nodiscard]] const std::string& path() const { return last->path; }
  [[nodiscard]] const Packed& from() const { return is_reversed ? last->after : first->before; }
  [[nodiscard]] const Packed& to() const { return is_reversed ? first->before : last->after; }
  [[nodiscard]] std::uint32_t set_of_from() const { return (is_reversed ? last : first)->set; }
  [[nodiscard]] std::uint32_t set_of_to() const { return (is_reversed ? first : last)->set; }
  /// Its entries cancel out, or an undo has nothing to take back.
  [[nodiscard]] bool is_idle() const;
};

/// Whether an action on `set` takes in `entry`.
bool is_covered(const Entry& entry, std::uint32_t set, Purpose purpose);

/// Sorted by path, with the idle ones.
std::vector<Folded> fold(const Chain& chain, std::uint32_t set, Purpose purpose);
/// All that is staged in the chain and is not idle.
std::vector<Folded> pending_in(const Chain& chain);
State state_of(const std::vector<Folded>& changes);

/// The part of the fold that `paths` names, with the folders that it needs. It fails if there is nothing to
/// apply or undo, or if a path selects nothing.
std::vector<Folded> select(const OpenSet& set, const std::vector<std::string>& paths, Purpose purpose);
/// Leaves out what is idle, and each folder that comes or goes with files in it, unless it comes with
/// a special bit or is writable by others.
std::vector<Folded> listed(const std::vector<Folded>& changes);

File describe(const Folded& change, const Header& header);
Summary summarize(const OpenSet& set);
std::string digest_of(const std::vector<Folded>& changes);

}  // namespace pinfold::changes
