// The methods on change sets, and the approval of a tracked command's changes. A set needs no sandbox, so
// each call starts helpers of its own. It has them only while it has a turn in the queue, which bounds them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "supervisor/calls/admission.hpp"

namespace pinfold::supervisor {

class ChangeMethods {
 public:
  ChangeMethods(Approvals& approvals, Helpers& helpers, Queue& queue, Log& log)
      : approvals_(approvals), helpers_(helpers), queue_(queue), log_(log) {}

  loop::Task<Json> sets(Call& call, protocol::ChangesSetsParams params);
  loop::Task<Json> list(Call& call, protocol::ChangesListParams params);
  loop::Task<Json> diff(Call& call, protocol::ChangesDiffParams params);
  loop::Task<Json> apply(Call& call, protocol::ChangesApplyParams params);
  loop::Task<Json> undo(Call& call, protocol::ChangesUndoParams params);
  loop::Task<Json> discard(Call& call, protocol::ChangesDiscardParams params);

  /// If a tracked set waits for approval, this asks, and applies it or says in `taken` why not. The job gives
  /// up its lease and its turn for that. The approver sees `plan`, which is that of the call. It never
  /// throws.
  loop::Task<void> seek_approval(Job& job, const policy::Plan& plan, TakenChanges& taken);

 private:
  /// Waits for a turn, and starts a helper that reads and discards.
  loop::Task<std::shared_ptr<ChangesLink>> open_reader(Job& job);
  loop::Task<Json> write_by_hand(Call& call, std::string id, std::vector<std::string> paths, bool undo);
  /// Has the order judged, approved if need be, and written. With no `shown` plan, the approver sees the
  /// set's own.
  loop::Task<changes::Summary> carry_out(Job& job, const WriteOrder& order, const policy::Plan* shown,
                                         std::vector<std::string>& notices);
  loop::Task<std::unique_ptr<HostWriter>> open_writer(Job& job, const WriteOrder& order,
                                                      std::weak_ptr<Sandbox> origin);

  Approvals& approvals_;
  Helpers& helpers_;
  Queue& queue_;
  Log& log_;
};

}  // namespace pinfold::supervisor
