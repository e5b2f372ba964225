// The channel to an interpreter's loader: a JSON message a line, on the interpreter's descriptor 4. The code
// can write there too, so what it says is believed only about the code itself.
//
//   to the loader     LENGTH{"folder", "env"}                             first, if it was started ahead
//                     {"id": 0, "code", "tools", "context", "trailing"}   a piece of code to run; with
//                                                                         "notebook", it has outputs
//                     {"id": N, "result" or "error"}                      a tool's answer
//   from the loader   {"id": N, "tool", "arguments"}
//                     {"output": {"type", "text", "bytes", …}}, then {"output_data"} for those bytes
//                     {"result"}, then {"done": {"exception", "stays", "busy", "at"}}
//                     {"stale"}                                           its template is out of date
//
// `stays` means that a context waits for more code, and `busy` that threads of this piece are still running.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "pinfold/result.hpp"
#include "supervisor/code/outputs.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/loop/line_socket.hpp"

namespace pinfold::supervisor {

class CodeChannel {
 public:
  explicit CodeChannel(std::uint32_t owner);

  /// The loader's end can be taken once.
  base::Fd take_other_end() { return std::move(other_end_); }
  /// `render` makes the message's JSON text, as for `LineSocket::send`.
  void send(std::size_t bytes, std::function<std::string()> render);
  /// For a loader that was started ahead. An empty `folder` means the path of the one that it is in.
  void send_settings(const std::string& folder, const std::map<std::string, std::string>& env);
  /// Whether the code has left so much unread that it should not be heard either.
  [[nodiscard]] bool congested() const;

  loop::LineSocket& socket() { return socket_; }

 private:
  base::Fd other_end_;
  loop::LineSocket socket_;
};

/// The text of a piece of code to run. `tools` is a list of names. With a `notebook`, which is the source
/// that makes them if the language needs one, it has outputs.
std::string code_message(const std::string& code, const Json& tools, bool in_context, bool wants_trailing,
                         std::optional<std::string_view> notebook = {});

/// A line from the loader, with an error if it was too long.
ParsedLine parse_message(const loop::Line& line);

/// What a piece of code says of its own end. It can say anything.
struct CodeReport {
  /// JSON text.
  std::optional<std::string> result;
  std::optional<std::string> result_error;
  std::optional<Exception> exception;
  /// It has ended, and its context waits for more.
  bool stays = false;
  /// Threads that it started are still running.
  bool busy = false;
  /// When it ended, in seconds on the monotonic clock.
  std::optional<double> ended_at;
  bool stale_template = false;
  /// It is null unless outputs were asked for. Copies of the report share it.
  std::shared_ptr<ShownOutputs> outputs;

  /// Takes a message that is no tool call.
  void take(const ParsedLine& message, std::string_view line);
};

}  // namespace pinfold::supervisor
