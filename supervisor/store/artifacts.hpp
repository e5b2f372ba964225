// Artifacts on disk. docs/output.md has the format.
//
// Private daemons share one folder, so the disk is the truth and what is held in memory only serves the
// quota. Whatever touches the disk may block, so call it on a worker; any number may do so at once.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "base/sha256.hpp"
#include "monitor/supervisor_messages.hpp"
#include "pinfold/result.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class ArtifactStore {
 public:
  /// An artifact in the making, which nobody can see. Unless committed, it leaves nothing behind.
  class Writer {
   public:
    /// One that is `automatic` was not asked for, and gives way to its owner's later ones.
    Writer(ArtifactStore& store, std::uint32_t owner, std::string name, std::string media_type,
           bool automatic = false);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer();

    /// If the quota or the disk is full it throws, and what was written before can still be committed.
    void append(std::string_view bytes);
    Artifact commit();
    [[nodiscard]] std::uint64_t bytes() const { return artifact_.bytes; }

   private:
    ArtifactStore& store_;
    std::uint32_t owner_;
    bool automatic_;
    Artifact artifact_;
    base::Fd file_;
    base::Sha256 hash_;
    bool committed_ = false;
  };

  struct Chunk {
    std::string bytes;
    bool eof = false;
  };

  ArtifactStore(base::Fd folder, const Bounds& bounds);

  // Another user's artifact, or an expired one, is NOT_FOUND like one that never was.
  [[nodiscard]] Chunk read(std::uint32_t owner, const std::string& id, std::uint64_t offset,
                           std::size_t max_bytes) const;
  void remove(std::uint32_t owner, const std::string& id);
  /// Oldest first.
  std::vector<Artifact> list(std::uint32_t owner);
  /// This one never blocks.
  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }

 private:
  struct Record {
    Artifact artifact;
    std::uint32_t owner = 0;
    bool automatic = false;
  };

  struct Share {
    std::uint64_t stored_bytes = 0;
    std::uint64_t pending_bytes = 0;
    std::size_t artifacts = 0;
    /// The part of those that is automatic; and their ids, oldest first.
    std::uint64_t automatic_bytes = 0;
    std::set<std::pair<double, std::string>> automatic{};
  };

  [[nodiscard]] std::optional<Record> load(const std::string& id) const;
  [[nodiscard]] Record find(std::uint32_t owner, const std::string& id) const;
  void count(const Record& record);
  bool has_room(std::uint32_t owner, std::uint64_t bytes, bool automatic, bool without_own_automatic = false);
  void require_room(std::uint32_t owner, std::uint64_t bytes, bool automatic);
  void add_pending(std::uint32_t owner, std::uint64_t bytes);
  void drop_pending(std::uint32_t owner, std::uint64_t bytes);
  void erase(const std::string& id);
  /// Recounts, and removes what has expired or was left by a crash.
  void sweep();
  void sweep_at(loop::Clock::time_point time);

  base::Fd folder_;
  std::uint64_t quota_;
  double expiry_seconds_;
  /// It guards the three members below, and is held by the private functions that use those.
  std::mutex mutex_;
  std::map<std::string, Record> records_;
  std::map<std::uint32_t, Share> shares_;
  std::optional<loop::Clock::time_point> last_sweep_;
  std::atomic<std::uint64_t> used_bytes_ = 0;
  loop::Timer sweeper_;
};

}  // namespace pinfold::supervisor
