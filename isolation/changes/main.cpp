// pinfold-changes: turns what a sandbox wrote in its staged view into change sets, and shows, applies, undoes
// and discards them.
//
// It has the caller's rights to files and no more. As it reads what commands wrote, it has few system calls,
// and where there is Landlock it can write only in the folders that it was given.
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/changes/pages.hpp"
#include "isolation/changes/quota.hpp"
#include "isolation/changes/view.hpp"
#include "isolation/changes/write.hpp"
#include "isolation/filters.hpp"
#include "isolation/landlock.hpp"

namespace pinfold::changes {
namespace {

constexpr int kChannel = STDIN_FILENO;

/// A spare's helper waits here until its claim.
Setup await_views(const Setup& first, const base::Fd& channel) {
  const auto next = [&channel] {
    base::Packet packet = base::receive_packet(channel.get());
    if (packet.fds.size() != 1) throw base::Failure(base::Cause::kHost, "the staged view could not be made");
    return packet;
  };
  const base::Packet head = next();
  auto setup = base::decode<Setup>(base::read_all(head.fds[0].get(), "the staged view"));
  std::vector<int> fds(std::stoul(head.bytes));
  for (int& fd : fds) fd = next().fds[0].release();
  const auto look_up = [&fds](std::int32_t& index) { index = fds.at(static_cast<std::size_t>(index)); };
  std::ranges::for_each(setup.notes, look_up);
  for (Setup::Folder& folder : setup.folders) {
    look_up(folder.host);
    look_up(folder.view);
    std::ranges::for_each(folder.layers, look_up);
  }
  setup.sets = first.sets;
  setup.quota_bytes = first.quota_bytes;
  return setup;
}

void restrict_writes(const Setup& setup) {
  const long abi = landlock::version();
  if (abi < 1) return;
  const std::uint64_t handled = landlock::changes(abi);
  const base::Fd ruleset(static_cast<int>(base::check(
      ::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "make a Landlock ruleset")));
  std::vector<int> writable{setup.sets};
  if (!setup.notes.empty()) writable.push_back(setup.notes.back());
  for (const Setup::Folder& folder : setup.folders)
    writable.insert(writable.end(), {folder.host, folder.view});
  for (const int folder : writable) {
    if (folder < 0) continue;
    const landlock_path_beneath_attr rule{handled, folder};
    base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                "add a Landlock rule");
  }
  base::check(::syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "enter a Landlock domain");
}

void confine(const Setup& setup) {
  base::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  // Helpers with other ids share the store, which its parent closes to everyone else.
  ::umask(0);
  // A broken lease, or a limit on the size of files, must not end a write halfway.
  for (const int signal : {SIGIO, SIGXFSZ, SIGPIPE}) (void)std::signal(signal, SIG_IGN);
  base::set_all_signals_blocked(false);
  restrict_writes(setup);
  if (!base::load_filter(filters::changes())) throw base::Failure(errno, "load the seccomp filter");
}

class Service {
 public:
  explicit Service(const Setup& setup) : setup_(setup), store_(setup.sets), pages_(store_) {}

  Reply answer(const std::string& bytes) {
    try {
      auto request = base::decode<Request>(bytes);
      recover(setup_, store_);
      return std::visit([this](auto& chosen) { return naming_the_set(chosen); }, request);
    } catch (const std::exception&) {
      return base::current_fault();
    }
  }

 private:
  template <class Chosen>
  Reply naming_the_set(Chosen& request) {
    if constexpr (requires { request.id; } && !std::is_same_v<Chosen, Take>) {
      request.id = store_.full_id(request.id);
      try {
        return handle(request);
      } catch (const Unreadable& problem) {
        throw unreadable_set(request.id, problem);
      }
    } else {
      return handle(request);
    }
  }

  View& view() {
    if (!view_) view_.emplace(setup_, store_);
    return *view_;
  }

  Reply handle(const Refresh& request) {
    view().refresh(request);
    return Done{};
  }

  Reply handle(const Take& request) { return view().take(request); }
  Reply handle(const ListSets& request) { return store_.list(request); }
  Reply handle(const List& request) { return pages_.list(request); }
  Reply handle(const Diff& request) { return pages_.diff(request); }
  Reply handle(const Write& request) { return write_set(setup_, store_, request); }
  Reply handle(const Discard& request) { return discard_set(setup_, store_, request.id); }

  Reply handle(const CheckRoom& /*request*/) {
    check_room(store_, setup_.quota_bytes);
    if (!setup_.notes.empty()) view().expect_command();
    return Done{};
  }

  const Setup& setup_;
  Store store_;
  Pages pages_;
  std::optional<View> view_;
};

void serve(const Setup& setup) {
  Service service(setup);
  for (base::Packet packet; (packet = base::receive_packet(kChannel)).transfer == base::Transfer::kDone;) {
    base::codec::require(packet.fds.size() == 1);
    const Reply reply = service.answer(base::read_all(packet.fds[0].get(), "a request"));
    base::send_packet(kChannel, "+", {base::memory_file(base::encode(reply)).get()});
  }
}

}  // namespace
}  // namespace pinfold::changes

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
    auto setup = base::decode<changes::Setup>(base::read_all(changes::kSetupFd, "the set-up"));
    if (argc == 2) setup = changes::await_views(setup, base::Fd(std::stoi(argv[1])));
    changes::confine(setup);
    changes::serve(setup);
    return 0;
  } catch (const std::exception&) {
    // This is the answer to the first request, or to the one that could not be read.
    try {
      const std::string reply = base::encode(changes::Reply(base::current_fault()));
      base::send_packet(changes::kChannel, "+", {base::memory_file(reply).get()});
    } catch (const base::Failure& failure) {
      base::log_error(failure.what());
    }
    return 1;
  }
}
