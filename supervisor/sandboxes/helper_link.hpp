// The supervisor's end of its channel to the launcher, or to the Docker broker.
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

class HelperLink {
 public:
  using Handler = std::function<void(const launcher::Reply&, std::vector<base::Fd>)>;

  HelperLink(base::Fd channel, loop::Callback on_lost);

  /// `handler` is called exactly once and never from within this call; with a refusal, if the helper is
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

  std::deque<Outgoing> outbox_;
  loop::Timer retry_;
  /// Replies with one ticket come in the order of their requests.
  std::multimap<std::uint64_t, Handler> handlers_;
};

class Log;

struct Helpers {
  /// For what the helpers report.
  Log& log;
  HelperLink launcher;
  HelperLink broker;
  /// It answers on a channel of each sandbox's own.
  loop::Watch proxy;
  /// The daemon was started as root.
  bool privileged = false;
  std::uint64_t last_ticket = 0;
};

}  // namespace pinfold::supervisor
