// pinfold-init: the first process of every sandbox.
//
// A back end's only job is to get this program running, with a channel to the supervisor as its stdin, its
// working folder in the workspace and the base environment as its own. All that follows is the same on every
// back end: start the command, reap whatever it leaves, end its whole tree, and say how it went.
//
// Init has no more privilege than a command can have. What keeps the command from forging its own result is
// that init is not dumpable, so its memory and descriptors are out of reach, and that it takes no signal that
// it could refuse. When the channel closes the daemon is gone, and init ends everything.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <exception>
#include <span>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/cores.hpp"
#include "isolation/init/container.hpp"
#include "isolation/init/disk_brakes.hpp"
#include "isolation/init/landlock.hpp"
#include "isolation/init/lasting.hpp"
#include "isolation/init/set_id.hpp"
#include "isolation/init/settling.hpp"
#include "isolation/init/sockets.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {
namespace {

constexpr int kChannel = STDIN_FILENO;

/// The launcher or the broker gives init these arguments:
///
///   connect=PATH    Init is in a container, and gets its channel by connecting to that socket.
///   user=UID        Init is the sandbox's root, and that is the user whom commands run as.
///   redirect=UID    Init is a container's root only to lead its connections to the proxy, and then that
///   user. caller=UID      That user stands for the caller. no_sockets      Keep commands from the host's
///   sockets. no_set_id       Keep commands from making set-id files on the host. disk_bytes=N    No one call
///   of fallocate may take more. disk_ceiling=N  The same for a spare, whose claim may ask for less. own_ipc
///   The IPC namespace is the sandbox's own, and a stop empties it. git_folder=PATH That folder of the host's
///   came with the workspace. The supervisor is told. cpu_millis=N    Keep to as many cores as that quota can
///   use. pid_reserve=N   Hold back that many pids, of the pid_total=N that the cgroup allows. pid_counter=FD
///   That descriptor is the cgroup's pids.current. A container's init opens its own.
class Arguments {
 public:
  explicit Arguments(std::span<char*> words) : words_(words) {}

  [[nodiscard]] bool has(std::string_view flag) const { return std::ranges::count(words_, flag) > 0; }

  [[nodiscard]] std::optional<std::string> value(const std::string& name) const {
    const std::string start = name + "=";
    for (const std::string_view word : words_) {
      if (word.starts_with(start)) return std::string(word.substr(start.size()));
    }
    return std::nullopt;
  }

 private:
  std::span<char*> words_;
};

PidReserve* make_pid_reserve(const Arguments& arguments) {
  const auto size = arguments.value("pid_reserve");
  if (!size) return nullptr;
  const auto inherited = arguments.value("pid_counter");
  base::Fd counter = inherited ? base::Fd(std::stoi(*inherited)) : open_containers_pid_counter();
  if (inherited)
    base::check(::fcntl(counter.get(), F_SETFD, FD_CLOEXEC), "keep the count of pids from commands");
  static PidReserve reserve(std::stoull(*size), std::stoull(arguments.value("pid_total").value_or("")),
                            std::move(counter));
  return &reserve;
}

void serve(const Arguments& arguments) {
  if (const auto uid = arguments.value("redirect")) {
    redirect_then_become(static_cast<uid_t>(std::stoul(*uid)), arguments.value("user").has_value());
    base::check(::prctl(PR_SET_DUMPABLE, 1), "keep init's own settings in reach");
  }
  // This comes early, because init's OOM setting is out of reach once it is not dumpable.
  Context context;
  base::check(::prctl(PR_SET_DUMPABLE, 0), "make init non-dumpable");
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();
  context.own_user = arguments.value("user");
  if (const auto uid = arguments.value("caller")) note_callers_user(static_cast<uid_t>(std::stoul(*uid)));
  context.own_ipc = arguments.has("own_ipc");
  ContainerCounters counters;
  if (const auto socket = arguments.value("connect")) counters = join_from_container(*socket, kChannel);
  ::umask(0);
  if (const auto quota = arguments.value("cpu_millis"))
    cores::keep_to(
        cores::choose(cores::needed_for(std::stoull(*quota)), static_cast<std::size_t>(::sched_getcpu())));
  if (const auto bytes = arguments.value("disk_bytes")) cap_allocations(std::stoull(*bytes));
  if (arguments.has("no_sockets")) shut_out_host_sockets();
  if (arguments.has("no_set_id")) guard_set_id_bits();
  context.pid_reserve = make_pid_reserve(arguments);
  const std::vector<int> fds = base::numbers_of(counters.files);
  // Stderr has been the channel so far. From here on an error need not be fatal, and reapers would inherit
  // it.
  base::check(::dup2(STDOUT_FILENO, STDERR_FILENO), "dup2");
  base::send_packet(
      kChannel,
      base::encode(Event(Ready{has_landlock(), counters.kinds, arguments.value("git_folder").value_or("")})),
      fds);
  counters = {};

  base::Packet packet;
  Request request;
  // A filter is costly to load, so the ceiling gets none if the claim has set a cap within it.
  std::optional<std::string> ceiling = arguments.value("disk_ceiling");
  do {
    packet = base::receive_packet(kChannel);
    if (packet.transfer != base::Transfer::kDone) return;
    request = base::decode<Request>(packet.bytes);
    const auto* cap = std::get_if<CapAllocations>(&request);
    if (ceiling && cap != nullptr && cap->bytes <= std::stoull(*ceiling)) ceiling.reset();
  } while (settle(kChannel, request, packet.fds));
  if (ceiling) cap_allocations(std::stoull(*ceiling));
  if (const auto* last = std::get_if<MakeLasting>(&request)) return serve_lasting(kChannel, *last, context);
  run_task(kChannel, request, std::move(packet.fds), context);
  // Exiting tears the namespaces down. Wait for the hang-up, so that it does not compete with the reply.
  while (base::receive_packet(kChannel).transfer == base::Transfer::kDone) {
  }
}

/// The supervisor takes plain text on the channel as init's last words.
void report_fatal_error(const char* message) {
  struct stat channel{};
  if (::fstat(kChannel, &channel) == 0 && S_ISSOCK(channel.st_mode)) ::dup2(kChannel, STDERR_FILENO);
  base::log_error(message);
}

}  // namespace
}  // namespace pinfold::init

int main(int argc, char** argv) {
  try {
    pinfold::init::serve(pinfold::init::Arguments(std::span(argv + 1, argv + argc)));
    return 0;
  } catch (const std::exception& error) {
    pinfold::init::report_fatal_error(error.what());
    return 1;
  }
}
