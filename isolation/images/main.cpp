// pinfold-images: adds, lists, exports and removes the images of one store, for one call.
//
// Archives and a sandbox's files are hostile input. The launcher has made one caller's store, or the shared
// one, its root. It is root only of a user namespace, with the capabilities to give files their owners and
// few system calls. So if it is taken over, it has only a store to which that caller may add.
//
// Read add.cpp for the steps of an import, then unpack.hpp.
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <new>
#include <span>

#include "base/codec.hpp"
#include "isolation/images/add.hpp"
#include "isolation/images/export.hpp"
#include "isolation/images/store.hpp"

namespace pinfold::images {
namespace {

Setup parse_arguments(std::span<char*> words) {
  Setup setup;
  for (const std::string word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with(Arguments::kQuota)) setup.bounds.quota = std::stoull(value);
    if (word.starts_with(Arguments::kMinFree)) setup.bounds.min_free_bytes = std::stoull(value);
    if (word.starts_with(Arguments::kRoot)) setup.views.root = std::stoi(value);
    if (word.starts_with(Arguments::kScratch)) setup.views.scratch = std::stoi(value);
    setup.unmapped = setup.unmapped || word == Arguments::kUnmapped;
  }
  return setup;
}

void limit_process() {
  // This holds the names of some five million files. An archive may also ask for a large window.
  constexpr rlim_t kMemoryBytes = rlim_t{2} << 30;
  base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  rlimit limit{};
  base::check(::getrlimit(RLIMIT_DATA, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, kMemoryBytes);
  base::check(::setrlimit(RLIMIT_DATA, &limit), "setrlimit");
}

Reply serve(const Setup& setup) try {
  limit_process();
  start_watchdog();
  base::Fd socket;
  const Request request = receive_request(&socket);
  if (const auto* import = std::get_if<Import>(&request)) return import_image(setup, *import, socket.get());
  if (const auto* save = std::get_if<Save>(&request)) return save_image(setup, *save);
  if (const auto* wanted = std::get_if<Export>(&request)) return export_image(setup, *wanted, socket.get());
  if (const auto* remove = std::get_if<Remove>(&request)) return LockedStore().remove(remove->name);
  if (const auto* prune = std::get_if<Prune>(&request)) return LockedStore().prune(prune->all);
  base::codec::require(std::holds_alternative<List>(request));
  return list_images();
} catch (const std::bad_alloc&) {
  return base::Fault{base::Cause::kInvalid, "the image has too many files: their names need over 2 GiB"};
} catch (const std::exception&) {
  return base::current_fault();
}

}  // namespace
}  // namespace pinfold::images

// NOLINTNEXTLINE(bugprone-exception-escape): the supervisor sees the channel close.
int main(int argc, char** argv) {
  using namespace pinfold::images;
  send_reply(serve(parse_arguments(std::span(argv + 1, argv + argc))));
  return 0;
}
