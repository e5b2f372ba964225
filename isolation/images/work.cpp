#include "isolation/images/work.hpp"

#include <poll.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"
#include "isolation/changes/hash.hpp"
#include "isolation/disk_room.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::images {
namespace {

constexpr int kChannel = STDIN_FILENO;
constexpr std::uint64_t kMiB = 1 << 20;

[[noreturn]] void give_up() { throw base::Failure(base::Cause::kHost, "the call was cancelled"); }

std::string in_mib(std::uint64_t bytes) { return std::to_string(bytes / kMiB) + " MiB"; }

constexpr suseconds_t kTickMicroseconds = 250'000;
constexpr int kMostSilentTicks = 40;
/// Ticks of processor time since `await_input` was last called.
std::atomic<int> silent_ticks = 0;
/// It is made beforehand, as a signal handler cannot allocate.
std::string_view last_words;

void on_tick(int /*signal*/) {
  pollfd channel{kChannel, 0, 0};
  const int saved = errno;
  if (::poll(&channel, 1, 0) > 0) ::_exit(1);
  if (++silent_ticks > kMostSilentTicks)
    ::_exit(::write(kChannel, last_words.data(), last_words.size()) < 0 ? 2 : 1);
  errno = saved;
}

}  // namespace

void start_watchdog() {
  static const std::string kFault = base::encode(init::Event(base::Fault{
      base::Cause::kInvalid, "the archive took ten seconds of work with nothing to show for it"}));
  last_words = kFault;
  struct sigaction action{};
  action.sa_handler = on_tick;
  action.sa_flags = SA_RESTART;
  base::check(::sigaction(SIGVTALRM, &action, nullptr), "sigaction");
  sigset_t only{};
  ::sigaddset(&only, SIGVTALRM);
  base::check(::sigprocmask(SIG_UNBLOCK, &only, nullptr), "sigprocmask");
  const itimerval ticks{{0, kTickMicroseconds}, {0, kTickMicroseconds}};
  base::check(::setitimer(ITIMER_VIRTUAL, &ticks, nullptr), "setitimer");
}

Request receive_request(base::Fd* attached) {
  base::Packet packet = base::receive_packet(kChannel);
  if (packet.fds.empty()) give_up();
  if (attached != nullptr && packet.fds.size() > 1) *attached = std::move(packet.fds[1]);
  return base::decode<Request>(base::read_all(packet.fds[0].get(), "the request"));
}

void send_reply(const Reply& reply) {
  base::send_packet(kChannel, "+", {base::memory_file(base::encode(reply)).get()});
}

bool await_input(int fd, int milliseconds) {
  std::array<pollfd, 2> watched{{{kChannel, 0, 0}, {fd, POLLIN, 0}}};
  silent_ticks = 0;
  while (::poll(watched.data(), watched.size(), milliseconds) < 0) {
    if (errno != EINTR) throw base::Failure(errno, "poll");
  }
  if (watched[0].revents != 0) give_up();
  return watched[1].revents != 0;
}

void refuse(const std::string& cause) { throw base::Failure(base::Cause::kInvalid, cause); }

std::string shown(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  return "'" + base::printable(name.substr(0, kLongest)) + (name.size() > kLongest ? "...'" : "'");
}

std::string digest_of(std::string_view bytes) {
  return std::string(base::kDigestPrefix) + changes::hex_of(changes::sha256_of(bytes));
}

void Allowance::check_quota(std::uint64_t bytes) const {
  if (bytes <= meter::rise(used_, quota_)) return;
  throw base::Failure(base::Cause::kDenied,
                      "the image would take the store past its quota of " + in_mib(quota_) +
                          " (--image-quota): remove or prune images, or use a smaller one");
}

void Allowance::take(std::uint64_t bytes) {
  constexpr std::uint64_t kCheckedAtOnce = 4 * kMiB;
  constexpr std::uint64_t kUsualFloor = 1024 * kMiB;
  constexpr std::uint64_t kShareOfSmallDisk = 20;
  check_quota(bytes);
  used_ += bytes;
  if (bytes > unchecked_) {
    await_input(-1, 0);
    unchecked_ = bytes + kCheckedAtOnce;
    const meter::Room room = meter::room_of(base::open_at(AT_FDCWD, "/", O_PATH).get());
    const std::uint64_t floor =
        min_free_bytes_.value_or(std::min(kUsualFloor, room.size / kShareOfSmallDisk));
    if (meter::rise(floor, room.available) < unchecked_) {
      throw base::Failure(base::Cause::kHost, "the image would leave less than " + in_mib(floor) +
                                                  " free on the state folder's disk: free some space");
    }
  }
  unchecked_ -= bytes;
}

void ProgressReport::advance(std::uint64_t bytes) {
  progress_.done_bytes = std::min(progress_.done_bytes + bytes, progress_.total_bytes);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_ && (bytes == 0 || progress_.done_bytes < progress_.total_bytes)) return;
  next_ = now + std::chrono::milliseconds(100);
  await_input(-1, 0);
  send_reply(progress_);
}

}  // namespace pinfold::images
