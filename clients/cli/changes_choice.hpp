// Works out which change set, and which of its files, the words after `pinfold changes VERB` mean.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/client.hpp"

namespace pinfold::cli {

enum class ChangesVerb : std::uint8_t { kShow, kApply, kUndo, kDiscard };

struct ChosenChanges {
  ChangeSetInfo set;
  /// Whether the words had its id.
  bool named = false;
  /// Any bytes: relative to the workspace, or absolute in another folder. With none, every file is meant.
  std::vector<std::string> paths;

  [[nodiscard]] bool includes(const ChangedFile& file) const;
  /// Returns `paths` as the daemon takes them.
  [[nodiscard]] std::vector<std::string> quoted_paths() const;
};

/// Returns the sets of the current folder and of the folders that hold it, newest first.
std::vector<ChangeSetInfo> sets_of_this_folder(Client& client);

/// `words` are an id or none, and then paths from the current folder. With no id, it is the newest set of
/// this folder in which `verb` has something to act on. Throws if there is none, or if a path is not in the
/// set.
ChosenChanges choose_changes(Client& client, ChangesVerb verb, std::vector<std::string> words);

/// Returns the file's path as it would be typed in the current folder. It is safe to print.
std::string path_from_here(const ChangeSetInfo& set, const ChangedFile& file);

}  // namespace pinfold::cli
