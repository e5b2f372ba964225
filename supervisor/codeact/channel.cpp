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
  const std::vector<std::string> modules = preload.value_or(std::vector<std::string>{});
  if (language == Language::kJavascript)
    return {interpreter, "-e",
            fmt::format("require('vm').runInThisContext(require('fs').readFileSync('/dev/fd/3', 'utf8'), "
                        "'<pinfold>')({})",
                        Json(modules).dump())};
  // Not by -c, with which Python 3.13 imports a module from the workspace before the loader's first line.
  std::vector<std::string> argv{interpreter, "-u", "-X", "utf8", "/dev/fd/3"};
  if (preload) argv.emplace_back("ahead");
  argv.insert(argv.end(), modules.begin(), modules.end());
  return argv;
}

std::string_view loader_for(Language language) {
  // In a namespace of its own, so that __main__ is left to the code.
  static const std::string kPython =
      fmt::format("exec(compile({}, '<pinfold>', 'exec'), {{}})\n", Json(kPythonLoader).dump());
  return language == Language::kPython ? kPython : kJavascriptLoader;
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
  send_text(message.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void CodeChannel::send_text(std::string json) {
  connection_.send(std::move(json.insert(0, 1, ' ').append("\n")));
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
