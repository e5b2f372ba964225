// pinfold-recorder: tells the supervisor which programs one sandbox starts, and which files of its workspace
// it opens to read.
//
// It runs among the sandbox's mounts but outside its pid namespace, so no command sees it. Fanotify holds
// each such open until the recorder has looked at it, and the answer is always yes. No signal that a program
// catches can cut that wait short, and nothing traces the program, so it behaves as it would unwatched.
//
// Its arguments are descriptors: of its seccomp filter, its fanotify group, and the host's /proc. It copies
// paths and arguments without parsing them. Sorting and bounding them is left to the supervisor, which has no
// privilege.

#include <poll.h>
#include <sys/fanotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <ctime>
#include <exception>
#include <span>

#include <climits>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/recorder/marks.hpp"
#include "isolation/recorder/threads.hpp"

namespace pinfold::recorder {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kChannel = STDIN_FILENO;
/// With one more of the largest entry, a report still fits a packet.
constexpr std::size_t kReportBytes = 32 << 10;
constexpr std::chrono::milliseconds kReportDelay(500);

class Recorder {
 public:
  Recorder(int group, int proc)
      : group_(group),
        own_files_(base::open_at(proc, std::to_string(::getpid()) + "/fd", O_PATH)),
        marks_(group, proc),
        threads_(proc) {}

  /// Returns false once the supervisor has gone.
  bool serve_once() {
    std::array<pollfd, 2> watched{{{group_, POLLIN, 0}, {kChannel, POLLIN, 0}}};
    ::poll(watched.data(), watched.size(),
           report_.opened.empty() ? -1 : static_cast<int>(kReportDelay.count()));
    if (watched[0].revents != 0) answer_opens();
    if (!report_.opened.empty() && Clock::now() >= due_) send(false);
    if (watched[1].revents == 0) return true;
    const base::Packet packet = base::receive_packet(kChannel);
    if (packet.transfer != base::Transfer::kDone) return false;
    const auto request = base::decode<Request>(packet.bytes);
    if (const auto* watch = std::get_if<Watch>(&request)) marks_.update(*watch);
    threads_.forget();
    send(true);
    return true;
  }

 private:
  using Events = std::vector<fanotify_event_metadata>;

  /// Returns whether one is of a named pipe. The kernel opens each file for the recorder, and a reader that
  /// comes and goes could take a pipe's writer from its real reader. So a pipe is not watched again.
  bool take_events(Events& events) const {
    std::array<fanotify_event_metadata, 64> batch{};
    const ssize_t bytes = ::read(group_, batch.data(), sizeof batch);
    bool has_pipe = false;
    for (const auto& event :
         std::span(batch).first(static_cast<std::size_t>(std::max<ssize_t>(bytes, 0)) / sizeof batch[0])) {
      events.push_back(event);
      if (!S_ISFIFO(base::status_of(event.fd).st_mode)) continue;
      has_pipe = true;
      ::fanotify_mark(group_, FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY,
                      FAN_OPEN_PERM, event.fd, nullptr);
    }
    return has_pipe;
  }

  void answer_opens() {
    constexpr timespec kSettling{.tv_nsec = 5'000'000};
    constexpr std::size_t kMostHeld = 512;
    Events events;
    // The pipe's other end may be on its way into the queue. Neither goes on until the recorder has let go of
    // both.
    for (bool more = take_events(events); more && events.size() < kMostHeld;) {
      ::nanosleep(&kSettling, nullptr);
      const std::size_t before = events.size();
      more = take_events(events) || events.size() - before > 1;
    }
    for (const fanotify_event_metadata& event : events) {
      note(event);
      ::close(event.fd);
    }
    for (const fanotify_event_metadata& event : events) {
      const fanotify_response response{.fd = event.fd, .response = FAN_ALLOW};
      // That is the answer for a thread that was killed meanwhile.
      if (::write(group_, &response, sizeof response) < 0 && errno != ENOENT)
        throw base::Failure(errno, "let an open go on");
    }
  }

  void note(const fanotify_event_metadata& event) {
    const Call call = threads_.call_of(event.pid);
    const bool executes = (event.mask & FAN_OPEN_EXEC_PERM) != 0;
    if (call.ancestor == 0 || (!executes && !call.may_read())) return;
    std::array<char, PATH_MAX> target{};
    const ssize_t size =
        ::readlinkat(own_files_.get(), std::to_string(event.fd).c_str(), target.data(), target.size());
    const std::string path =
        size > 0 ? std::string(target.data(), static_cast<std::size_t>(size)) : "(a path that is too long)";
    Opened opened = executes ? threads_.program_of(event.pid, call, path) : marks_.read_of(path);
    opened.ancestor = call.ancestor;
    if (report_.opened.empty()) due_ = Clock::now() + kReportDelay;
    bytes_ += base::encode(opened).size();
    report_.opened.push_back(std::move(opened));
    if (bytes_ >= kReportBytes) send(false);
  }

  /// While the supervisor does not read, the sandbox's opens wait. So nothing is lost.
  void send(bool is_answer) {
    report_.is_answer = is_answer;
    if (is_answer) report_.workspace = marks_.host_path();
    base::send_packet(kChannel, base::encode(Event(std::exchange(report_, {}))));
    bytes_ = 0;
  }

  int group_;
  base::Fd own_files_;
  Marks marks_;
  Threads threads_;
  Report report_;
  std::size_t bytes_ = 0;
  Clock::time_point due_;
};

void serve(std::span<char*> arguments) {
  base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  base::codec::require(arguments.size() == 3);
  const base::Fd filter(std::stoi(arguments[0]));
  if (!base::load_filter(base::decode<base::Filter>(base::read_all(filter.get(), "the filter"))))
    throw base::Failure(errno, "load the seccomp filter");
  Recorder recorder(std::stoi(arguments[1]), std::stoi(arguments[2]));
  while (recorder.serve_once()) {
  }
}

}  // namespace
}  // namespace pinfold::recorder

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    recorder::serve(std::span(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception&) {
    base::send_packet(recorder::kChannel, base::encode(recorder::Event(base::current_fault())));
    return 1;
  }
}
