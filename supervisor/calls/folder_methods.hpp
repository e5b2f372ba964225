// The methods that move whole folders into and out of a lasting sandbox, as tar archives. A reaper does the
// packing and the unpacking. The supervisor only lists what passes, for the log and the approver.
#pragma once

#include "supervisor/calls/streams.hpp"
#include "supervisor/calls/transfer.hpp"

namespace pinfold::supervisor {

class FolderMethods {
 public:
  FolderMethods(Transfers& transfers, Streams& streams, Queue& queue)
      : transfers_(transfers), streams_(streams), queue_(queue) {}

  loop::Task<Json> read(Call& call, protocol::FolderReadParams params);
  loop::Task<Json> write(Call& call, protocol::FolderWriteParams params);

 private:
  loop::Task<FolderResult> write_pieces(Call& call, Job& job, const Target& target,
                                        const std::shared_ptr<Upload>& upload);

  Transfers& transfers_;
  Streams& streams_;
  Queue& queue_;
};

}  // namespace pinfold::supervisor
