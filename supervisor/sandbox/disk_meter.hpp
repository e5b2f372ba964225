// Holds a sandbox to `disk_bytes`, and keeps it from filling a disk of the host's.
#pragma once

namespace pinfold::supervisor {

class Sandbox;

// TODO: the rest of this.
class DiskMeter {
 public:
  /// One is made for each build of the sandbox, once that is ready.
  explicit DiskMeter(Sandbox& /*sandbox*/) {}

  /// A task that may write is about to start.
  void on_use() {}
};

}  // namespace pinfold::supervisor
