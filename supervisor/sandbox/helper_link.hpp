// The supervisor's end of its channel to the launcher, or to the Docker broker.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"
#include "policy/plan.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/loop/loop.hpp"
#include "supervisor/sandbox/layer_store.hpp"
#include "supervisor/sandbox/totals.hpp"

namespace pinfold::supervisor {

class HelperLink {
 public:
  using Handler = std::function<void(const launcher::Reply&, std::vector<base::Fd>)>;

  explicit HelperLink(base::Fd channel);

  /// `handler` is called at most once, and never from within this call. It gets a fault if the helper is
  /// lost. The request goes out even if the subscription is dropped. `attached` goes along, unless it is -1.
  loop::Subscription ask(const launcher::Request& request, int attached, Handler handler);

  loop::Signal lost;

 private:
  struct Outgoing {
    std::string bytes;
    base::Fd attached;
  };

  void flush();
  void receive();
  void lose();

  loop::Watch channel_;
  std::deque<Outgoing> outbox_;
  loop::Timer retry_;
  /// Replies with one ticket come in the order of their requests.
  std::multimap<std::uint64_t, std::weak_ptr<const Handler>> handlers_;
};

/// The file system that holds the layers.
struct StateDisk {
  /// An O_PATH descriptor of an empty file with no name, which is good only for asking how full that is. It
  /// is empty if none could be made.
  base::Fd file;
  /// As in `launcher::Setup`. It holds for the disks of direct workspaces too.
  std::optional<std::uint64_t> min_free_bytes;
};

class Sandbox;

/// The daemon's other processes.
struct Helpers {
  HelperLink launcher;
  HelperLink broker;
  /// It answers on a channel of each sandbox's own.
  loop::Watch proxy;
  /// The daemon was started as root.
  bool privileged = false;
  StateDisk state_disk{};
  std::uint64_t last_ticket = 0;
  /// The one in force, for what happens outside any call.
  policy::Shared policy{};
  /// Asks whether a sandbox may connect to the `to_host` and `to_port` in `about`, and throws unless it may.
  std::function<loop::Task<void>(std::weak_ptr<Sandbox>, Json about, loop::Cancellation&)> ask_about_host{};
  LayerStore layers{*this};
  Totals totals{*this};
  /// By ticket: what keeps the layers of a sandbox that has been let go of, until its processes have gone.
  std::map<std::uint64_t, loop::Subscription> releases{};
};

/// The fault in a reply that should have brought descriptors, and has not.
base::Fault fault_in(const launcher::Reply& reply);

}  // namespace pinfold::supervisor
