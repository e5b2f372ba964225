#include "isolation/changes/undo_order.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "isolation/changes/tree.hpp"

namespace pinfold::changes {
namespace {

bool may_have_changed_since(const Store& store, const std::string& chain, std::int64_t time) {
  // Some file systems keep times only to this.
  constexpr std::int64_t kCoarsestSeconds = 2;
  struct stat status{};
  return ::fstatat(store.folder(), chain_file(chain).c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         status.st_mtim.tv_sec + kCoarsestSeconds >= time / kSecond;
}

bool upsets_order(const Setup& setup, const Chain& chain, const OpenSet& undone) {
  const bool is_own_chain = chain.name() == undone.chain->name();
  return std::ranges::any_of(chain.sets(), [&](const Set& set) {
    const bool is_older = set.created < undone.header.created;
    return set.used >= undone.header.created && std::ranges::any_of(set.entries, [&](const Entry& entry) {
             if (entry.state == State::kStaged || (is_own_chain && entry.decided_by == undone.number))
               return false;
             return (is_older || entry.state == State::kApplied) && root_of(setup, entry.path) != nullptr;
           });
  });
}

}  // namespace

bool was_undone_in_order(const Setup& setup, const Store& store, const OpenSet& set) try {
  return std::ranges::none_of(store.names(chain_file("")), [&](const std::string& name) {
    return may_have_changed_since(store, name, set.header.created) &&
           upsets_order(setup, Chain(store.folder(), name), set);
  });
} catch (const base::Failure&) {
  return false;  // What cannot be read may be out of order.
}

}  // namespace pinfold::changes
