// Verification, from the files that a reviewer names to the words that they read.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace pinfold::admin {

struct VerifyOptions {
  /// A file that holds the public key, or its hex. Unset: the one beside the log.
  std::optional<std::string> key;
  std::vector<std::string> checkpoint_files;
  bool partial = false;
};

struct Finding {
  bool intact = false;
  std::string headline;
  /// What was, and was not, proved.
  std::vector<std::string> notes;
};

/// Shows its progress if stderr is a terminal.
Finding examine(int folder, const VerifyOptions& options);

/// The one beside the log, in hex.
std::string stored_public_key(int folder);

}  // namespace pinfold::admin
