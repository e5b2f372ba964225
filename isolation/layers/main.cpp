// pinfold-layers: removes, syncs, copies and merges the layers of one daemon, and keeps the supervisor's
// records.
//
// Sandboxes wrote those layers, so it takes them to be hostile. The launcher has made their folder its root,
// and has left it only the capabilities to handle other users' files, and few system calls. It is started
// when it is needed, and exits when its channel closes. Whatever it was doing then is either done or is
// trash.
//
// The main thread takes the requests and changes records. All that can take long runs in a lane of the
// caller's whose layer it is.
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <span>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/init_messages.hpp"
#include "isolation/layer_layout.hpp"
#include "isolation/layers/lanes.hpp"
#include "isolation/layers/records.hpp"
#include "isolation/layers/store.hpp"
#include "isolation/layers/tree.hpp"

namespace pinfold::layers {
namespace {

using base::check;

constexpr int kChannel = STDIN_FILENO;
constexpr std::size_t kMaxRecordBytes = 64 << 20;
/// A sandbox is frozen while it is copied, so one caller's copies do not all wait for each other.
constexpr std::size_t kCopyLanes = 4;

struct Options {
  std::string boot;
  std::optional<std::uint64_t> min_free_bytes;
  base::Fd marks;
  bool temporary = false;
  bool empty = false;
};

Options parse(std::span<char*> words) {
  Options options;
  for (const std::string word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with(Arguments::kBoot)) options.boot = value;
    if (word.starts_with(Arguments::kMinFree)) options.min_free_bytes = std::stoull(value);
    if (word.starts_with(Arguments::kMarks)) options.marks.reset(std::stoi(value));
    options.temporary = options.temporary || word == Arguments::kTemporary;
    options.empty = options.empty || word == Arguments::kEmpty;
  }
  return options;
}

/// It also checks the name, which is then safe to use as a path.
std::string owner_of(const std::string& layer) {
  base::codec::require(layout::is_layer_name(layer));
  return layer.substr(0, layer.find('-'));
}

void send(const Reply& reply, const std::vector<int>& fds = {}) {
  base::send_packet(kChannel, base::encode(reply), fds);
}

class Service {
 public:
  Service(int folder, Options options)
      : folder_(folder),
        marks_(std::move(options.marks)),
        store_(folder, !options.temporary, options.boot, options.min_free_bytes, marks_),
        records_(folder, !options.temporary, options.temporary || store_.same_boot()) {}

  [[noreturn]] void serve() {
    base::send_packet(kChannel, base::encode(init::Event(init::Ready{})));
    while ((packet_ = base::receive_packet(kChannel)).transfer == base::Transfer::kDone) {
      const auto request = base::decode<Request>(packet_.bytes);
      try {
        std::visit([&](const auto& body) { handle(request.ticket, body); }, request.body);
      } catch (const std::exception&) {
        send({request.ticket, base::current_fault()});
      }
    }
    try_to_sync_records();
    // A thread that is syncing the disk cannot be ended, and the next helper need not wait for it.
    [[maybe_unused]] const auto paused = store_.pause();
    ::flock(folder_, LOCK_UN);
    marks_.hang_up();
    ::_exit(0);
  }

 private:
  /// If `work` throws, that is the answer.
  void in_lane(const std::string& lane, std::uint64_t ticket, std::function<void()> work) {
    lanes_.add(lane, [ticket, work = std::move(work)] {
      try {
        work();
      } catch (const std::exception&) {
        send({ticket, base::current_fault()});
      }
    });
  }

  void answer_after(const std::string& lane, std::uint64_t ticket, std::function<void()> work) {
    in_lane(lane, ticket, [ticket, work = std::move(work)] {
      work();
      send({ticket});
    });
  }

  /// What fails stays owed, and `SyncRecords` reports it.
  void try_to_sync_records() noexcept try { records_.sync(); } catch (const std::exception&) {
    return;
  }

  void handle(std::uint64_t ticket, const Sweep& /*request*/) {
    answer_after("sweep", ticket, [this] { store_.sweep(); });
  }

  void handle(std::uint64_t ticket, const Load& request) {
    Listing listing;
    std::string texts;
    for (const auto& [name, text] : records_.load()) {
      listing.records.push_back({name, text.size()});
      texts += text;
    }
    listing.layers = store_.load(request.own_prefix);
    send({ticket}, {base::memory_file(base::encode(listing) + texts).get()});
    lanes_.add("records", [this] { try_to_sync_records(); });
  }

  void handle(std::uint64_t ticket, const PutRecord& request) {
    base::codec::require(packet_.fds.size() == 1);
    records_.put(request.name, base::read_all(packet_.fds[0].get(), "a record", kMaxRecordBytes));
    lanes_.add("records", [this] { try_to_sync_records(); });
    send({ticket});
  }

  void handle(std::uint64_t ticket, const EraseRecord& request) {
    records_.erase(request.name);
    lanes_.add("records", [this] { try_to_sync_records(); });
    send({ticket});
  }

  void handle(std::uint64_t ticket, const SyncRecords& /*request*/) {
    answer_after("records", ticket, [this] { records_.sync(); });
  }

  void handle(std::uint64_t ticket, const Remove& request) {
    answer_after("remove " + owner_of(request.layer), ticket, [this, request] {
      // Otherwise a power cut could bring back a record that names the layer.
      try_to_sync_records();
      store_.remove(request.layer);
    });
  }

  void handle(std::uint64_t ticket, const Sync& request) {
    const std::string lane = "sync " + owner_of(request.layer);
    in_lane(lane, ticket, [this, lane, ticket, request, number = store_.begin_sync(request.layer)] {
      records_.sync();
      const std::optional<std::uint64_t> bytes = store_.mark_synced(request.layer, number);
      // This goes to the back of the lane, so that one write to the disk does for the marks of many layers.
      in_lane(lane, ticket, [this, ticket, request, bytes] {
        store_.sync_marks(request.layer);
        send({.ticket = ticket, .bytes = bytes});
      });
    });
  }

  void handle(std::uint64_t ticket, const MarkUnsynced& request) {
    const std::string lane = "unsync " + owner_of(request.layer);
    store_.mark_unsynced(request.layer);
    answer_after(lane, ticket, [this, request] { store_.sync_marks(request.layer); });
  }

  void handle(std::uint64_t ticket, const Build& request) {
    const std::string owner = owner_of(request.layer);
    base::codec::require(
        request.stack.size() <= layout::kMaxLayers &&
        std::ranges::all_of(request.stack, [&](const auto& layer) { return owner_of(layer) == owner; }));
    const std::string kind = request.sealed ? "merge " : "copy " + std::to_string(ticket % kCopyLanes) + " ";
    answer_after(kind + owner, ticket, [this, request] { store_.build(request); });
  }

  int folder_;
  Marks marks_;
  Store store_;
  Records records_;
  Lanes lanes_;
  /// The request that the main thread is handling.
  base::Packet packet_;
};

void run(Options options) {
  check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  ::umask(077);
  rlimit files{};
  check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  files.rlim_cur = files.rlim_max;
  check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit");

  const base::Fd folder = base::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY);
  // A private daemon's folder is locked to show that it is in use. The shared daemon's is locked because the
  // helper of a daemon that was killed may still be working through its last requests.
  check(::flock(folder.get(), options.temporary ? LOCK_SH : LOCK_EX), "lock the folder of layers");
  if (options.empty) {
    for (const std::string& name : base::list_folder(folder.get())) remove_tree(folder.get(), name);
    return;
  }
  // It is never destroyed, as its threads run until the process exits.
  static auto* const service = new Service(folder.get(), std::move(options));
  service->serve();
}

}  // namespace
}  // namespace pinfold::layers

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    layers::run(layers::parse(std::span(argv + 1, argv + argc)));
    return 0;
  } catch (const std::exception&) {
    base::send_packet(layers::kChannel, base::encode(init::Event(base::current_fault())));
    ::_exit(1);
  }
}
