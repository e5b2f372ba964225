// The table of the methods that a client may call, and the reading of a line into a call of one.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "supervisor/calls/agent_loop.hpp"
#include "supervisor/calls/exec_methods.hpp"
#include "supervisor/calls/file_methods.hpp"
#include "supervisor/calls/image_methods.hpp"
#include "supervisor/calls/network_methods.hpp"
#include "supervisor/calls/server_methods.hpp"
#include "supervisor/calls/snapshot_methods.hpp"

namespace pinfold::supervisor {

/// A method with its parameters read. It gives the result, or throws.
using Invocation = std::function<loop::Task<Json>(Call&)>;

/// What a line from a client is.
struct Incoming {
  /// It is null if there is no usable one.
  Json id;
  /// For an answer to one of our questions: the whole message.
  std::optional<Json> reply{};
  /// For a call: how to make it, and what to record if it is refused.
  Invocation invoke{};
  Json asked = Json::object();
  /// For what is wrong before a method is reached: the error, and JSON-RPC's number for it.
  std::optional<Error> error{};
  int error_number = kBadEnvelope;
  /// The id to send that error under.
  Json error_id{};
};

class Methods {
 public:
  Methods(ServerMethods& server, ExecMethods& exec, Detachments& detached, CodeActMethods& codeact,
          SandboxMethods& sandboxes, SnapshotMethods& snapshots, FileMethods& files, ChangeMethods& sets,
          ImageMethods& images, Approvals& approvals, NetworkMethods& network);

  /// It changes nothing, so a worker may call it.
  [[nodiscard]] Incoming read(const loop::Line& line) const;

 private:
  struct Entry {
    std::function<Invocation(Json params)> bind;
    /// As a notification it is ignored, as nothing is done whose outcome nobody could learn.
    bool needs_id = false;
  };

  void read_call(Json message, Incoming& incoming) const;

  std::map<protocol::Method, Entry> table_;
};

}  // namespace pinfold::supervisor
