// One piece of a file transfer, as the sandbox's `DiskMeter` sees it.
#pragma once

#include "supervisor/sandbox/lease.hpp"

namespace pinfold::supervisor {

/// It does nothing on the native back end.
class DiskWrite {
 public:
  explicit DiskWrite(Lease& lease) : lease_(lease), meter_(lease.sandbox().meter()) {}

  /// Throws if the call is cancelled, or if `bytes` more do not fit after the upload's `earlier_bytes`.
  loop::Task<void> begin(loop::Cancellation& cancel, const std::string& path, std::uint64_t bytes,
                         std::uint64_t earlier_bytes) {
    if (meter_ != nullptr) use_ = co_await meter_->begin_write(cancel, path, bytes, earlier_bytes);
    cancel.throw_if_requested();
  }

  /// A piece can take more than its bytes, as an archive of many small files does. The lease gets the
  /// notices.
  loop::Task<void> finish() {
    if (meter_ == nullptr) co_return;
    co_await meter_->finish(use_);
    const DiskMeter::Use use = std::move(use_);
    if (!use->stop_notice.empty()) lease_.notices.push_back(use->stop_notice);
    lease_.notices.insert(lease_.notices.end(), use->notices.begin(), use->notices.end());
  }

 private:
  Lease& lease_;
  DiskMeter* meter_;
  DiskMeter::Use use_;
};

}  // namespace pinfold::supervisor
