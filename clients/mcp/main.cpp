// pinfold-mcp: what `pinfold mcp` becomes. One thread reads the host's lines, and each request gets a worker.
// However it ends, its connection closes, and the daemon then ends its commands and its sandbox.

#include <unistd.h>

#include <condition_variable>
#include <csignal>

#include "base/units.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/terminal.hpp"
#include "clients/cpp/lines.hpp"
#include "clients/mcp/tools.hpp"

namespace pinfold::mcp {
namespace {

constexpr std::size_t kMaxLineBytes = 64 << 20;
constexpr std::size_t kMaxParallelCalls = 256;
constexpr const char* kExamples = R"(In an MCP host's settings:
  {"mcpServers": {"pinfold": {"command": "pinfold", "args": ["mcp", "--workspace", "/path/to/project"]}}})";

class Server {
 public:
  explicit Server(Session& session) : session_(session) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { workers_.finish(); }

  /// Serves until stdin has ended and every request has its answer.
  void run() {
    detail::LineSplitter lines;
    for (std::string bytes; !(bytes = cli::read_stdin()).empty();) {
      lines.feed(bytes, [this](std::string_view line) { on_line(line); });
      if (lines.unfinished().size() > kMaxLineBytes)
        throw Error(ErrorCode::kTooLarge, "the host sent a line of over 64 MiB");
    }
    on_line(lines.unfinished());
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [this] { return open_.empty(); });
  }

 private:
  void on_line(std::string_view line) {
    std::optional<Request> request = protocol_.read(line);
    if (!request) return;
    const std::scoped_lock lock(mutex_);
    if (request->method == "notifications/cancelled") {
      const auto found = open_.find(request->params.value("requestId", Json()));
      if (found != open_.end()) found->second.cancel();
    } else if (!request->id.is_null() || request->method.empty()) {
      const auto entry = open_.emplace(std::piecewise_construct, std::tuple(request->id), std::tuple());
      workers_.run([this, entry, request = std::move(*request)] {
        answer(request, entry->second);
        const std::scoped_lock done(mutex_);
        open_.erase(entry);
        finished_.notify_all();
      });
    }
  }

  Json serve(const Request& request, Cancellation& cancellation) {
    if (request.method == "tools/list") return list_tools();
    if (request.method == "tools/call") return call_tool(session_, request, cancellation);
    if (request.method == "resources/list") return list_resources(session_);
    if (request.method == "resources/templates/list") return {{"resourceTemplates", Json::array()}};
    if (request.method == "resources/read")
      return read_resource(session_, request.params.value("uri", Json()));
    throw Fault(kNoSuchMethod, "unknown method " + request.method);
  }

  void answer(const Request& request, Cancellation& cancellation) {
    const std::string line =
        Protocol::answer(request, [&](const Request& asked) { return serve(asked, cancellation); });
    const std::scoped_lock lock(writing_);
    try {
      if (!cancellation.cancelled()) cli::write_fully(STDOUT_FILENO, line);
    } catch (const base::Failure&) {
      ::_exit(0);  // The host has gone.
    }
  }

  Session& session_;
  Protocol protocol_;
  std::mutex mutex_;
  std::mutex writing_;
  std::condition_variable finished_;
  std::multimap<Json, Cancellation> open_;
  detail::Workers workers_{kMaxParallelCalls};
};

}  // namespace
}  // namespace pinfold::mcp

// NOLINTNEXTLINE(bugprone-exception-escape): only run_program calls the lambdas, and it catches.
int main(int argc, char** argv) {
  using namespace pinfold;
  ClientOptions where;
  SandboxRequest request{.shell = "auto"};
  cli::Sharing sharing;
  bool yes = false;
  const auto serve = [&] {
    cli::choose_shared(request, sharing);
    request.labels.emplace("client", "mcp");
    mcp::Session session(where, request, yes);
    mcp::Server(session).run();
    return 0;
  };
  return cli::run_program({argv + 1, argv + argc}, [&](cli::Command root) {
    cli::Command app =
        root.add("mcp", "Serve a sandbox over this folder to an MCP host, on stdio", serve, mcp::kExamples);
    cli::add_client_options(app, where);
    cli::add_sandbox_options(app, request);
    app.value("--timeout", "TIME", "The most that one command gets", request.command_timeout_seconds,
              base::parse_seconds);
    app.value("--shell", "PROGRAM", "Runs commands' text [bash where the sandbox has it]", request.shell,
              cli::as_is);
    cli::add_sharing_flags(app, sharing);
    app.flag("-y,--yes", "Confirm whatever the policy asks the caller about", yes);
    return nullptr;
  });
}
