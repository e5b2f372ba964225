// JSON-RPC over one connection. A thread of its own reads, so that any number of others can call and wait.
// Every failure leaves here as a `pinfold::Error`, except for an exception from the caller's own callback.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "clients/cpp/dial.hpp"
#include "clients/cpp/wire.hpp"
#include "clients/cpp/workers.hpp"

namespace pinfold::detail {

/// The caller's functions for what the daemon asks or reports during a call.
struct Handlers {
  std::vector<Tool> tools;
  Model model;
  std::function<void(const CodeActEvent&)> on_event;
  std::function<void(std::uint64_t, std::uint64_t)> on_progress;
};

struct Call {
  std::uint64_t id = 0;
  bool runs_command = false;
  ExecCallbacks callbacks;
  Handlers handlers;
  // The link's mutex guards the members from here on.
  bool done = false;
  Json result;
  std::exception_ptr error;
  /// A transfer's end of its stream, once the daemon has sent it.
  base::Fd stream;
};

/// Returns `read(result)`. A result of the wrong shape is a bug in the daemon or in this library.
template <class Read>
auto decode(const Json& result, const Read& read) {
  try {
    return read(result);
  } catch (const Json::exception& error) {
    throw Error(ErrorCode::kInternalError, std::string("the daemon's reply is malformed: ") + error.what());
  }
}

class Link {
 public:
  explicit Link(Dialled dialled);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { close(); }

  std::shared_ptr<Call> start(const char* method, Json params, ExecCallbacks callbacks = {},
                              Handlers handlers = {});
  const Json& wait(const Call& call);
  /// Returns false if the call has no reply after that long.
  bool wait_for(const Call& call, std::chrono::seconds timeout);
  Json call(const char* method, Json params, ExecCallbacks callbacks = {}) {
    return wait(*start(method, std::move(params), std::move(callbacks)));
  }
  /// Asks the daemon to end a call. It never waits for the socket, so any thread or callback may use it.
  void cancel(std::uint64_t call);
  /// Fails what is in flight, and waits for a private daemon to end.
  void close() noexcept;

 private:
  friend class Transfer;

  void send(std::string_view line);
  /// The reading thread must never wait for the socket, because the daemon may be waiting for it to read.
  void send_later(const Json& message);
  void read_all();
  /// Returns no bytes once the connection has ended.
  std::string_view receive(std::string& buffer);
  void on_message(Json message);
  void on_reply(Json message);
  void on_stream(const std::shared_ptr<Call>& call);
  void run_callback(const std::shared_ptr<Call>& call, const Json& message);
  /// Runs a tool or the model on a worker, and sends the answer.
  void run_handler(const Call& call, const Json& message);
  void fail(Call& call, std::exception_ptr error);
  std::shared_ptr<Call> find(const Json& id);
  void fail_all(const Error& cause);

  Dialled dialled_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::uint64_t, std::shared_ptr<Call>> calls_;
  std::uint64_t last_id_ = 0;
  std::size_t transfers_ = 0;
  /// Once it is set, every new call throws it.
  std::exception_ptr broken_;
  std::string unsent_;
  std::mutex sending_;
  /// Descriptors that wait for their `stream.open`, oldest first. Only the reading thread uses them.
  std::deque<base::Fd> received_;
  /// A tool may wait for a command whose own tool needs a thread, so a bound here could deadlock. The daemon
  /// bounds how many calls it has in flight.
  Workers workers_{SIZE_MAX};
  std::thread sender_;
  std::thread reader_;
};

/// A call whose bytes travel on a socket of their own, which the daemon passes to us. It belongs to one
/// thread. Destroying it before its reply abandons it, and a file that it was writing stays as it was.
class Transfer {
 public:
  /// Waits while the link has its share of transfers under way, and then starts the call.
  Transfer(Link& link, const char* method, Json params, ExecCallbacks callbacks = {}, Handlers handlers = {});
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  [[nodiscard]] std::uint64_t id() const { return call_->id; }
  /// Reads the stream to its end, and returns the call's result.
  Json read(const std::function<void(std::string_view)>& on_chunk);
  /// Writes pieces until `next_chunk` gives an empty one, and returns the call's result.
  Json write(const std::function<std::string_view()>& next_chunk);

 private:
  /// The place of one transfer among those that a link may have under way.
  class Slot {
   public:
    explicit Slot(Link& link);
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot();

   private:
    Link& link_;
  };

  /// Throws the call's error if it ends with no stream.
  int wait_for_stream();

  Link& link_;
  Slot slot_;
  std::shared_ptr<Call> call_;
};

}  // namespace pinfold::detail
