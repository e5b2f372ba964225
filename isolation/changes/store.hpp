// One caller's folder of change sets, which the helpers of several daemons use at once. It holds:
//
//   ID.set        A set's content: see pack.hpp.
//   NAME.chain    The files of some sets, and their states: see chain.hpp.
//   HASH.writing  A link to the name of a chain, while that is being applied to the workspace with this hash.
//   taking-N      A set that is being written.
//   usage         An upper bound of what the sets take: see quota.hpp.
//   locks         An empty file. Each lock is on one byte of it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/changes/encoding.hpp"
#include "isolation/changes/fold.hpp"

namespace pinfold::changes {

bool is_set_id(std::string_view text);
/// The failure that names a set which cannot be read.
base::Failure unreadable_set(const std::string& id, const Unreadable& problem);

class Store {
 public:
  explicit Store(int folder) : folder_(folder) {}

  [[nodiscard]] int folder() const { return folder_; }

  /// The lock lasts as long as the descriptor. Take a workspace's first, then a chain's, then the quota's.
  [[nodiscard]] base::Fd lock(const std::string& name) const;
  /// Empty if it is held.
  [[nodiscard]] base::Fd try_lock(const std::string& name) const;

  /// The names that end in `suffix`, without it.
  [[nodiscard]] std::vector<std::string> names(std::string_view suffix) const;
  /// From an id, or from enough of its start.
  [[nodiscard]] std::string full_id(const std::string& prefix) const;
  /// Throws `Unreadable`.
  OpenSet open(const std::string& id);
  /// Up to date. The last one stays in memory, so that only its new records are read.
  std::shared_ptr<Chain> chain(const std::string& name);
  [[nodiscard]] Sets list(const ListSets& request) const;

  void mark_writing(const std::string& workspace, const std::string& chain) const;
  void unmark_writing(const std::string& workspace) const;
  /// Empty if there is no mark.
  [[nodiscard]] std::string chain_writing(const std::string& workspace) const;

 private:
  [[nodiscard]] base::Fd take_lock(const std::string& name, int command) const;

  int folder_;
  std::shared_ptr<Chain> last_chain_;
};

}  // namespace pinfold::changes
