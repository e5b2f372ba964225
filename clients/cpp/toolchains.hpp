// Which of the caller's folders are toolchains, and so can be shown to a sandbox without showing anything
// else.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "clients/cpp/host_paths.hpp"

namespace pinfold::detail {

/// Who says that a path is wanted.
enum class NamedBy : std::uint8_t {
  kCaller,
  /// A command could have written that, so fewer kinds of folder count.
  kWorkspace,
};

class Toolchains {
 public:
  /// Reads the variables by which version managers are moved.
  explicit Toolchains(const fs::path& workspace);

  /// The root of the one that holds a real path, spelled as its programs do, which may be through a link.
  /// Empty if there is none.
  [[nodiscard]] fs::path root_of(const fs::path& real, NamedBy source) const;
  /// A home, a folder that holds one, and the folders in which every program keeps its data.
  [[nodiscard]] bool is_too_wide(const fs::path& real) const;

  fs::path home;
  /// Without these, the caller's version managers would look in the sandbox's home.
  std::map<std::string, std::string> variables;

 private:
  struct Place {
    fs::path folder;
    std::string real_folder;
    /// Each folder this far below is a toolchain by itself.
    int depth = 0;
  };

  std::vector<Place> places_;
  std::vector<fs::path> homes_;
};

/// The files in a toolchain, or in the versions that it holds, where people keep tokens. All exist.
std::vector<fs::path> credential_files_in(const fs::path& root);

}  // namespace pinfold::detail
