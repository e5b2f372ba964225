// The supervisor's index of the layers on disk, and its link to pinfold-layers, which does the work there.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

struct Helpers;

/// How much more a sandbox may hold than its meter last counted.
struct DiskDoubt {
  /// What the disk has lost while the sandbox could write.
  std::uint64_t seen = 0;
  /// What its ended commands had time to write besides, if as much was being deleted from the disk.
  std::uint64_t hidden = 0;
};

/// Whatever uses a layer shares this. When the last of them lets go, the layer is removed from the disk.
struct Layer {
  std::string name;
  /// Nothing of it is on the disk, so there is nothing to remove.
  bool gone = false;
  /// The machine stopped before it was synced.
  bool damaged = false;
  /// What it takes on the disk. It is known once it has been synced.
  std::optional<std::uint64_t> bytes{};
  /// One layer that can stand for this one and all those below it.
  std::shared_ptr<Layer> merged{};
  bool merging = false;
  std::uint32_t owner = 0;
  /// These stand for `bytes` until that is known. They are from its sandbox's meter.
  std::uint64_t counted = 0;
  DiskDoubt doubt{};

  [[nodiscard]] std::uint64_t known_bytes() const { return bytes.value_or(counted); }
};

/// What some layers take of the disk.
struct DiskUse {
  std::uint64_t known = 0;
  DiskDoubt doubt;
};

/// The oldest is first.
using Stack = std::vector<std::shared_ptr<Layer>>;

/// Each task throws a `pinfold::Error` if it fails. Records are changed in the order of the calls, and before
/// any layer that is let go of later is removed.
class LayerStore {
 public:
  explicit LayerStore(Helpers& helpers);

  /// A new name. The launcher makes the layer when it first mounts it.
  std::shared_ptr<Layer> make(std::uint32_t owner);

  /// What the last daemon left. Each layer that the caller does not keep is removed.
  struct Contents {
    std::map<std::string, std::string> records;
    std::map<std::string, std::shared_ptr<Layer>> layers;
  };
  loop::Task<Contents> load();

  /// Replaces the record of that name, whole. It outlasts a crash of the daemon once this returns, and one of
  /// the machine soon afterwards.
  loop::Task<void> put_record(std::string name, std::string text);
  void erase_record(const std::string& name);

  /// For layers that nothing writes to: waits until they would outlast a power cut, and sets their `bytes`.
  loop::Task<void> sync(Stack layers);
  /// The same for those of them that need it. A failure is only logged.
  loop::Task<void> sync_quietly(Stack layers);
  /// Call this before a layer that was synced is written to again.
  loop::Task<void> mark_unsynced(Stack layers);
  /// A new layer with the content that `layer` has now. Nothing may write to that meanwhile.
  loop::Task<std::shared_ptr<Layer>> copy(std::shared_ptr<Layer> layer);
  /// A new, synced layer that can stand for the whole of a sealed stack.
  loop::Task<std::shared_ptr<Layer>> merge(Stack layers);

  /// That of one owner's layers, or of all.
  [[nodiscard]] DiskUse use_of(std::optional<std::uint32_t> owner) const;

  /// Waits until the layers that have been let go of are removed, and the records are written.
  loop::Task<void> flush();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pinfold::supervisor
