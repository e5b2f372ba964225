// What a sandbox's mounts depend on in the host's files. One that was built ahead may be used only if that is
// the same as it was before the build.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

class Surveyor {
 public:
  /// Bytes to compare. It looks at a caller's paths only in the kernel's cache, so that no file system can
  /// make the launcher wait, and throws if they are not there.
  std::string survey(const Shared& shared, const Create& request, const Grant& grant,
                     const base::Caller& caller);

 private:
  /// The lines of mountinfo, read again only when they have changed.
  const std::vector<std::string>& mounts();

  base::Fd mount_table_;
  std::vector<std::string> mounts_;
};

}  // namespace pinfold::launcher
