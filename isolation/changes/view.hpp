// Serves the two requests that need a sandbox's view.
#pragma once

#include <map>
#include <memory>

#include "isolation/changes/look.hpp"
#include "isolation/changes/store.hpp"

namespace pinfold::changes {

class View {
 public:
  View(const Setup& setup, Store& store) : setup_(setup), store_(store), index_(setup) {
    host_folders_.has_dropped_caches = index_.since() < setup.view_since;
  }

  /// A view that is new needs only this before its command, and no refresh.
  void expect_command() { index_.first_indexes.renew(setup_, index_.since()); }
  void refresh(const Refresh& request);
  Taken take(const Take& request);

 private:
  struct LockedChain {
    base::Fd lock;
    /// Null if nothing of this view's is staged.
    std::shared_ptr<Chain> chain;
  };

  /// Brings the notes in line with what has been applied or discarded since.
  LockedChain catch_up(const Origin& origin);
  void note_pending(const Chain& chain);
  void start_lineage(const std::string& lineage);
  Sighting look_for_changes();
  void leave_out_own_modes(LeftOut& left_out);
  [[nodiscard]] Header header_for(const Origin& origin) const;
  void prepare_for_more(const Sighting& sighting, const Header& header, Taken& taken);

  const Setup& setup_;
  Store& store_;
  Index index_;
  HostFolders host_folders_;
  std::int64_t last_refresh_ = 0;
  /// The mode of each of the view's top folders, before the changes that the next set will have.
  std::map<std::string, std::uint32_t> own_modes_;
};

}  // namespace pinfold::changes
