// The tar archives of folders, which a sandbox or a client makes.
#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/tar.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_archive(std::string_view input) try {
  const auto check_entry = [](const base::TarEntry& entry) {
    must(!entry.name.starts_with('/') && std::ranges::count(base::split(entry.name, '/'), "..") == 0);
    must((entry.mode & (S_ISUID | S_ISGID)) == 0);
    // What was read can be written, and reads as the same.
    const std::string header = base::tar_header(entry);
    std::string again;
    base::TarReader().add(
        header, [&again](const base::TarEntry& same) { again = base::tar_header(same); }, nullptr);
    must(again == header);
  };
  base::TarReader reader;
  for (const std::string_view half : {input.substr(0, input.size() / 2), input.substr(input.size() / 2)})
    reader.add(half, check_entry, [](std::string_view content) { must(!content.empty()); });
  reader.finish();
} catch (const base::Failure& failure) {
  must(failure.cause() == base::Cause::kInvalid);
}

std::vector<std::string> archive_seeds() {
  using enum base::TarEntry::Kind;
  const std::string long_name = "d/" + std::string(120, 'n');
  return {base::tar_header({.kind = kFolder, .mode = 0755}) +
              base::tar_header({.name = long_name, .size = 2, .seconds = -5, .nanoseconds = 7}) + "hi" +
              base::tar_padding(2) + base::tar_end(),
          base::tar_header({.kind = kHardLink, .name = "hard", .target = long_name}) +
              base::tar_header({.kind = kSymlink, .name = "soft", .target = "/" + long_name}),
          base::tar_header({.name = "large", .size = std::uint64_t{1} << 40})};
}

}  // namespace

const Target kArchive{"archive", run_archive, archive_seeds};

}  // namespace pinfold::fuzz
