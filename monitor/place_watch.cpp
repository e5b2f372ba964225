#include "monitor/place_watch.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

namespace pinfold::monitor {

base::Fd watch_places(const std::vector<std::string>& folders) {
  base::Fd watch(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  for (const std::string& folder : folders) {
    std::uint32_t events = IN_DELETE | IN_MOVE | IN_MOVE_SELF;
    for (auto path = std::filesystem::absolute(folder); path.has_relative_path(); path = path.parent_path()) {
      // A folder that may only be passed through cannot be watched.
      if (::inotify_add_watch(watch.get(), path.c_str(), events | IN_MASK_ADD) < 0 && errno != EACCES)
        return {};
      events = IN_MOVE_SELF;
    }
  }
  return watch;
}

void drain_watch(int watch) {
  std::array<char, 4096> events{};
  while (::read(watch, events.data(), events.size()) > 0) {
  }
}

}  // namespace pinfold::monitor
