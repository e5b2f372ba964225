#include "supervisor/codeact/channel.hpp"

#include <sys/socket.h>

#include <array>

#include <fmt/format.h>

#include "base/error.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::string_view kPythonLoader =
#include "loader.py.inc"
    ;
constexpr std::string_view kJavascriptLoader =
#include "loader.js.inc"
    ;
constexpr std::size_t kMaxUnsentBytes = 4 << 20;

/// Returns one end. A stream, as Node takes no other kind.
base::Fd make_stream(base::Fd& other_end) {
  std::array<int, 2> ends{};
  base::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  other_end = base::Fd(ends[1]);
  return base::Fd(ends[0]);
}

}  // namespace

std::vector<std::string> interpreter_argv(Language language, const std::string& interpreter,
                                          const std::optional<std::vector<std::string>>& preload) {
  const std::string modules = Json(preload.value_or(std::vector<std::string>{})).dump();
  if (language == Language::kJavascript)
    return {interpreter, "-e",
            fmt::format("require('vm').runInThisContext(require('fs').readFileSync('/dev/fd/3', 'utf8'), "
                        "'<pinfold>')({})",
                        modules)};
  const std::string boot = "exec(compile(__import__('os').pread(3, 65536, 0), '<pinfold>', 'exec'), {";
  std::vector<std::string> argv{interpreter, "-u", "-X", "utf8", "-c", boot + "})"};
  // One that is started ahead also gets the way to start anew.
  if (preload)
    argv.back() =
        fmt::format("{}'PRELOAD': {}, 'COLD_ARGV': {}}})", boot, modules, Json(argv).dump(-1, ' ', false));
  return argv;
}

std::string_view loader_for(Language language) {
  static_assert(kPythonLoader.size() < 65536);
  return language == Language::kPython ? kPythonLoader : kJavascriptLoader;
}

CodeChannel::CodeChannel() : connection_(make_stream(other_end_), *this) {
  connection_.start(kMaxCodeMessageBytes);
}

void CodeChannel::listen(Listener listener) {
  listener_ = std::move(listener);
  resume();
}

void CodeChannel::stop_listening() {
  draining_ = true;
  connection_.drain();
  draining_ = false;
  listener_ = {};
}

void CodeChannel::send(const Json& message) {
  connection_.send(
      message.dump(-1, ' ', false, Json::error_handler_t::replace).insert(0, 1, ' ').append("\n"));
}

bool CodeChannel::wants_lines() const {
  return listener_.ready && (draining_ || (connection_.backlog() < kMaxUnsentBytes && listener_.ready()));
}

void CodeChannel::on_line(std::string_view line) { listener_.on_message(parse_line(line), line); }

void CodeChannel::on_overlong_line(std::string_view start) {
  ParsedLine parsed = parse_line(start);
  parsed.error.emplace(ErrorCode::kTooLarge, "as JSON, it may take 1 MiB: write it to a file");
  listener_.on_message(std::move(parsed), start);
}

}  // namespace pinfold::supervisor
