// The host's git indexes as they were when a command began. Without them, a refresh by the host during the
// command could not be told from a `git add`.
//
// Git replaces an index and never writes into it. So it is enough to hold each one open, and it is read only
// if the host and the command have both replaced it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "isolation/changes/node.hpp"

namespace pinfold::changes {

class FirstIndexes {
 public:
  /// Finds those of each folder's own repository, with its worktrees and submodules, as they were at `since`.
  void renew(const Setup& setup, std::int64_t since);
  [[nodiscard]] std::optional<Version> find(const std::string& path) const;

 private:
  struct Held {
    base::Fd file;
    Version version;

    /// Empty if the file has been written into, or is not understood.
    [[nodiscard]] std::string meaning(const std::string& path) const;
  };
  using HeldByPath = std::map<std::string, Held>;

  void hold(const Spot& spot, std::int64_t since, HeldByPath& earlier);

  HeldByPath held_;
};

}  // namespace pinfold::changes
