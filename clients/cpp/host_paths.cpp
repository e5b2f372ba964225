#include "clients/cpp/host_paths.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/files.hpp"

namespace pinfold::detail {

fs::path real_path(const fs::path& path) {
  std::error_code missing;
  return fs::canonical(path, missing);
}

std::vector<fs::path> entries_in(const fs::path& folder) {
  constexpr std::size_t kMaxEntries = 4096;
  std::vector<fs::path> paths;
  std::error_code unreadable;
  for (fs::directory_iterator entry(folder, unreadable);
       entry != fs::directory_iterator() && paths.size() < kMaxEntries; entry.increment(unreadable))
    paths.push_back(entry->path());
  return paths;
}

bool is_present(const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; }

bool passes_through(const fs::path& path, const fs::path& folder) {
  constexpr int kMostFollowed = 40;
  std::deque<fs::path> rest(path.begin(), path.end());
  fs::path place = "/";
  for (int links = 0; !rest.empty() && !folder.empty();) {
    const fs::path next = (place / rest.front()).lexically_normal();
    rest.pop_front();
    if (base::is_within(next.native(), folder.native()) && next != folder && next != folder / "") return true;
    std::error_code no_link;
    const fs::path target = fs::read_symlink(next, no_link);
    if (no_link) {
      place = next;
    } else if (++links > kMostFollowed) {
      return true;
    }
    rest.insert(rest.begin(), target.begin(), target.end());
  }
  return false;
}

std::string start_of(const fs::path& path, std::size_t most) {
  const base::Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::string bytes(file ? most : 0, '\0');
  const bool regular = file && S_ISREG(base::status_of(file.get()).st_mode);
  bytes.resize(static_cast<std::size_t>(
      std::max<ssize_t>(regular ? ::read(file.get(), bytes.data(), bytes.size()) : 0, 0)));
  return bytes;
}

}  // namespace pinfold::detail
