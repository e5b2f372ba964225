#include "clients/mcp/server.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>

#include "base/error.hpp"
#include "clients/cli/terminal.hpp"
#include "clients/cpp/lines.hpp"
#include "clients/mcp/instructions.hpp"
#include "clients/mcp/tools.hpp"

namespace pinfold::mcp {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxLineBytes = 64 << 20;
constexpr std::size_t kMaxParallelCalls = 256;
constexpr std::chrono::seconds kProgressInterval{1};
/// The official clients wait 2 s after they close stdin, and then send SIGTERM.
constexpr std::chrono::seconds kGraceAfterInput{1};
/// A script's input ends within this time of its last request.
constexpr std::chrono::milliseconds kScriptsPause{250};

bool is_pipe_or_socket(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

bool stdout_has_reader() {
  pollfd output{STDOUT_FILENO, 0, 0};
  return ::poll(&output, 1, 0) <= 0;
}

void send_to_host(std::string_view lines) {
  try {
    cli::write_fully(STDOUT_FILENO, lines);
  } catch (const base::Failure&) {
    ::_exit(0);  // The host has gone.
  }
}

struct OpenCall {
  explicit OpenCall(Request asked) : request(std::move(asked)) {}

  Request request;
  Cancellation cancellation;
  Json reply;
};

/// The requests of one line, which get one line in reply.
struct Exchange {
  std::list<OpenCall> calls;
  bool batch = false;
  std::size_t unanswered = 0;
  Clock::time_point started = Clock::now();
  /// The seconds that the last report of progress gave.
  std::int64_t reported = 0;
};

/// A request that was cancelled gets no reply, and a batch with no reply gets no line.
std::string reply_line(Exchange& exchange) {
  Json replies = Json::array();
  for (OpenCall& call : exchange.calls) {
    if (!call.cancellation.cancelled()) replies.push_back(std::move(call.reply));
  }
  if (replies.empty()) return "";
  return to_line(exchange.batch ? replies : replies.front());
}

/// A request of a batch that is done gets progress too, as the host's timer for it is still running.
std::string progress_lines(Exchange& exchange) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(Clock::now() - exchange.started).count();
  if (exchange.unanswered == 0 || seconds <= exchange.reported) return "";
  exchange.reported = seconds;
  std::string lines;
  for (OpenCall& call : exchange.calls) {
    const std::optional<Json> progress = progress_of(call.request, seconds);
    if (progress && !call.cancellation.cancelled()) lines += to_line(*progress);
  }
  return lines;
}

class Server {
 public:
  explicit Server(Session& session)
      : session_(session),
        instructions_(session),
        ticker_(detail::start_thread([this] { report_progress(); })) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    for (Exchange& exchange : open_) {
      for (OpenCall& call : exchange.calls) call.cancellation.cancel();
    }
    lock.unlock();
    changed_.notify_all();
    ticker_.join();
    workers_.finish();
  }

  void run() {
    const bool from_script = read_requests();
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kGraceAfterInput, [this] { return open_.empty(); })) {
      if (!from_script || !stdout_has_reader()) break;
    }
    const bool abandons_calls = !open_.empty();
    lock.unlock();
    session_.tell_what_is_staged();
    if (abandons_calls) ::_exit(0);
  }

 private:
  /// Reads stdin to its end, and returns whether it was a script. The end of a script says only that there
  /// are no more requests, while a host closes stdin to have the server exit. A host is on pipes or sockets,
  /// ends each line, and either waits for a reply before it goes on, or keeps stdin open while a call runs.
  bool read_requests() {
    detail::LineSplitter lines;
    bool waited_for_reply = false;
    Clock::time_point last_input = Clock::now();
    for (std::string bytes; !(bytes = cli::read_stdin()).empty(); last_input = Clock::now()) {
      waited_for_reply = waited_for_reply || (lines.unfinished().empty() && has_answered_all());
      lines.feed(bytes, [this](std::string_view line) { on_line(line); });
      if (lines.unfinished().size() > kMaxLineBytes)
        throw Error(ErrorCode::kTooLarge, "the host sent a line of over 64 MiB");
    }
    const bool like_a_host =
        lines.unfinished().empty() && (waited_for_reply || Clock::now() - last_input > kScriptsPause);
    on_line(lines.unfinished());
    return !like_a_host || !is_pipe_or_socket(STDIN_FILENO) || !is_pipe_or_socket(STDOUT_FILENO);
  }

  bool has_answered_all() {
    const std::scoped_lock lock(mutex_);
    return has_answered_ &&
           std::ranges::all_of(open_, [](const Exchange& each) { return each.unanswered == 0; });
  }

  void on_line(std::string_view text) {
    HostLine line = protocol_.read(text);
    const std::scoped_lock lock(mutex_);
    const auto exchange = open_.emplace(open_.end());
    exchange->batch = line.batch;
    for (Request& request : line.requests) {
      if (request.needs_reply()) {
        exchange->calls.emplace_back(std::move(request));
      } else if (request.method == "notifications/cancelled") {
        cancel(request.params.value("requestId", Json()));
      }
    }
    exchange->unanswered = exchange->calls.size();
    for (OpenCall& call : exchange->calls) workers_.run([this, exchange, &call] { answer(exchange, call); });
    if (exchange->calls.empty()) open_.erase(exchange);
  }

  void cancel(const Json& id) {
    if (id.is_null()) return;
    for (Exchange& exchange : open_) {
      for (OpenCall& call : exchange.calls) {
        if (call.request.id == id) call.cancellation.cancel();
      }
    }
  }

  Json serve(const Request& request, Cancellation& cancellation) {
    if (request.is_greeting()) return {{"instructions", instructions_.text()}};
    if (request.method == "tools/list") return list_tools(session_);
    if (request.method == "tools/call") {
      Json result = call_tool(session_, request, cancellation);
      if (const auto correction = instructions_.take_correction())
        result["content"].push_back({{"type", "text"}, {"text", *correction}});
      return result;
    }
    if (request.method == "resources/list") return list_resources(session_, request);
    if (request.method == "resources/templates/list") return list_resource_templates();
    if (request.method == "resources/read")
      return read_resource(session_, request.params.value("uri", Json()));
    throw Fault(kNoSuchMethod, "unknown method " + request.method);
  }

  void answer(std::list<Exchange>::iterator exchange, OpenCall& call) {
    call.reply =
        Protocol::answer(call.request, [&](const Request& asked) { return serve(asked, call.cancellation); });
    const std::scoped_lock writing(writing_);
    std::unique_lock lock(mutex_);
    has_answered_ = true;
    if (--exchange->unanswered > 0) return;
    lock.unlock();
    send_to_host(reply_line(*exchange));
    lock.lock();
    open_.erase(exchange);
    changed_.notify_all();
  }

  /// A client may give a request up unless it hears of it, whatever the request is waiting for.
  void report_progress() {
    while (!stops_within(kProgressInterval)) {
      const std::scoped_lock writing(writing_);
      std::string lines;
      std::unique_lock lock(mutex_);
      for (Exchange& exchange : open_) lines += progress_lines(exchange);
      lock.unlock();
      send_to_host(lines);
    }
  }

  bool stops_within(std::chrono::seconds time) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, time, [this] { return stopping_; });
  }

  Session& session_;
  Instructions instructions_;
  Protocol protocol_;
  /// It is held from choosing lines until they are written, so that no progress follows its request's reply.
  /// It is taken before `mutex_`, and never by the reading thread.
  std::mutex writing_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Exchange> open_;
  bool has_answered_ = false;
  bool stopping_ = false;
  detail::Workers workers_{kMaxParallelCalls};
  std::thread ticker_;
};

}  // namespace

void serve_on_stdio(Session& session) { Server(session).run(); }

}  // namespace pinfold::mcp
