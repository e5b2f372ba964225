// The channel to an interpreter's loader: a JSON message a line, on the interpreter's descriptor 4. The code
// can write there too, so what it says is believed only about the code itself.
//
//   to the loader     {"id": 0, "code", "tools", "context", "trailing"}   a piece of code to run
//                     {"id": N, "result" or "error"}                      a tool's answer
//   from the loader   {"id": N, "tool", "arguments"}
//                     {"result"}, then {"done": {"exception", "stays", "busy", "at"}}
//
// `stays` means that a context waits for more code, and `busy` that threads of this piece are still running.
#pragma once

#include <functional>
#include <string_view>

#include "isolation/init_messages.hpp"
#include "pinfold/request.hpp"
#include "supervisor/rpc/connection.hpp"
#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

inline constexpr std::size_t kMaxCodeMessageBytes = 1 << 20;

/// What starts the loader, which the interpreter finds on descriptor 3. `preload` is set if it is started
/// ahead.
std::vector<std::string> interpreter_argv(Language language, const std::string& interpreter,
                                          const std::optional<std::vector<std::string>>& preload);
std::string_view loader_for(Language language);

class CodeChannel final : public Connection::Handler {
 public:
  struct Listener {
    /// While false, messages are left unread. Call `resume` when it may have become true.
    std::function<bool()> ready;
    std::function<void(ParsedLine, std::string_view line)> on_message;
  };

  CodeChannel();

  /// Once.
  base::Fd take_other_end() { return std::move(other_end_); }
  void listen(Listener listener);
  /// First delivers what has arrived.
  void stop_listening();
  void forget_listener() noexcept { listener_ = {}; }
  void resume() { connection_.resume(); }
  /// Each follows a space, which a loader can wait for without taking the message.
  void send(const Json& message);
  void send_text(std::string json);

 private:
  [[nodiscard]] bool wants_lines() const override;
  void on_line(std::string_view line) override;
  void on_overlong_line(std::string_view start) override;
  void on_backlog_shrunk() override { resume(); }
  // Only init can say that the interpreter has ended.
  void on_end_of_input() override {}
  void on_hang_up() override {}

  base::Fd other_end_;
  Connection connection_;
  Listener listener_;
  bool draining_ = false;
};

}  // namespace pinfold::supervisor
