// What a sandbox's mounts depend on in the host's files. While that stays the same, a lasting sandbox's masks
// need no renewal, and a spare, which has little but the system's folders, may be claimed.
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
  [[nodiscard]] bool has_unbindable_mounts();

 private:
  /// The lines of mountinfo, read again only when they have changed.
  const std::vector<std::string>& mounts();

  base::Fd mount_table_;
  std::vector<std::string> mounts_;
};

}  // namespace pinfold::launcher
