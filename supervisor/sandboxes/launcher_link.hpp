// The supervisor's end of its channel to the launcher.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class LauncherLink {
 public:
  using Handler = std::function<void(const launcher::Reply&, std::vector<base::Fd>)>;

  LauncherLink(base::Fd channel, loop::Callback on_lost);

  std::uint64_t new_ticket() { return ++last_ticket_; }
  /// `handler` is called exactly once and never from within this call; with a refusal, if the launcher is
  /// lost. `connection`, unless -1, goes along.
  void ask(const launcher::Request& request, int connection, Handler handler);

 private:
  struct Outgoing {
    std::string bytes;
    base::Fd connection;
  };

  void flush();
  void receive();
  void lose();

  loop::Watch channel_;
  loop::Callback on_lost_;
  std::uint64_t last_ticket_ = 0;
  std::deque<Outgoing> outbox_;
  loop::Timer retry_;
  /// Replies with one ticket come in the order of their requests.
  std::multimap<std::uint64_t, Handler> handlers_;
};

}  // namespace pinfold::supervisor
