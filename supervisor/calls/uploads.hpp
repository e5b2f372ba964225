// One connection's file writes that come in several chunks. A reaper holds each one's bytes apart, and drops
// them when its channel closes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "base/fd.hpp"
#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

struct Upload {
  std::uint64_t chunks_arrived = 0;
  std::uint64_t chunks_written = 0;
  std::uint64_t bytes = 0;
  base::Fd reaper;
};

/// One `file.write`'s place in its upload.
struct Chunk {
  /// Null for a write that stands alone.
  std::shared_ptr<Upload> upload;
  std::uint64_t number = 0;
  /// Where the caller says that it goes.
  std::optional<std::uint64_t> offset;

  /// The channel of the reaper that has the chunks before; empty for the first. Throws if one of those
  /// failed.
  [[nodiscard]] base::Fd take_reaper() const;
};

class Uploads {
 public:
  /// Digests of the sandbox, the path, and the caller's own name for the upload, or "" for none.
  using Key = std::tuple<std::string, std::string, std::string>;

  /// Call it as each write arrives, before anything else can refuse that: a later chunk must find that one is
  /// missing.
  Chunk admit(const Key& key, std::optional<std::uint64_t> offset, bool more);
  void abandon(const Key& key) { open_.erase(key); }

  /// The line that the connection's writes to this sandbox wait in.
  std::shared_ptr<loop::Turnstile> line_for(const std::string& sandbox);

 private:
  std::map<std::string, std::shared_ptr<loop::Turnstile>> lines_;
  std::map<Key, std::shared_ptr<Upload>> open_;
};

}  // namespace pinfold::supervisor
