// JSON-RPC over one connection. A thread of its own reads, so that any number of others can call and wait.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "clients/cpp/dial.hpp"
#include "clients/cpp/wire.hpp"
#include "clients/cpp/workers.hpp"

namespace pinfold::detail {

/// What the daemon may ask of, or tell, a call that runs code.
struct Servants {
  std::vector<Tool> tools;
  Model model;
  std::function<void(const CodeActEvent&)> on_event;
};

struct Call {
  std::uint64_t id = 0;
  bool runs_command = false;
  ExecCallbacks callbacks;
  Servants servants;
  // Guarded by the link's mutex.
  bool done = false;
  Json result;
  std::exception_ptr error;
};

class Link {
 public:
  explicit Link(Dialled dialled);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { close(); }

  std::shared_ptr<Call> start(const char* method, Json params, ExecCallbacks callbacks = {},
                              Servants servants = {});
  const Json& wait(const Call& call);
  /// False if it has no answer yet.
  bool wait_for(const Call& call, std::chrono::seconds patience);
  Json call(const char* method, Json params) { return wait(*start(method, std::move(params))); }
  /// Has the daemon drop the chunks of a write that has failed. `upload` is the parameters that name it.
  void abandon_upload(Json upload);
  /// Fails what is in flight, and waits for a private daemon to end.
  void close() noexcept;

 private:
  void send(const std::string& line);
  /// For the reading thread, which must never wait for the socket: the daemon may be waiting for us to read.
  void send_later(const Json& message);
  void read_all();
  void dispatch(Json message);
  void answer(const Json& message);
  /// On a worker: a tool's call, or the model's turn.
  void serve(const Call& call, const Json& message);
  std::shared_ptr<Call> find(const Json& id);
  void fail_all(const std::string& reason);

  Dialled dialled_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::uint64_t, std::shared_ptr<Call>> calls_;
  std::uint64_t last_id_ = 0;
  /// Why nothing more can be called.
  std::exception_ptr broken_;
  std::string answers_;
  std::mutex sending_;
  Workers workers_;
  std::thread answerer_;
  std::thread reader_;
};

}  // namespace pinfold::detail
