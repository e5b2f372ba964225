// A folder that is being written has drafts on disk, which a killed reaper would leave there. So a lasting
// sandbox's init and its reapers share this count, and a stop first lets those reapers tidy up.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <set>

namespace pinfold::init {

class OpenDrafts {
 public:
  /// A reaper holds one for as long as it has drafts.
  class Holder {
   public:
    explicit Holder(OpenDrafts& drafts) : drafts_(drafts) { ++drafts_.count_; }
    Holder(const Holder&) = delete;
    Holder& operator=(const Holder&) = delete;
    ~Holder() { --drafts_.count_; }

   private:
    OpenDrafts& drafts_;
  };

  /// Makes one in memory that later forks share.
  static OpenDrafts& make_shared();

  /// For a reaper: waits for `channel` to be readable. Returns false if the sandbox is being stopped.
  [[nodiscard]] bool await_request(int channel) const;
  /// For init, before it kills everything. If there are drafts, it freezes all but the reapers, and waits a
  /// short time for those to remove them.
  void await_tidying(const std::set<pid_t>& reapers);
  /// For init, once no reaper is left.
  void reset();

 private:
  std::atomic<int> count_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace pinfold::init
