// Bytes between two streams, in constant memory.
#pragma once

#include <array>
#include <atomic>

#include "isolation/proxy/inspector.hpp"
#include "isolation/proxy/stream.hpp"

namespace pinfold::proxy {

/// One direction.
class Flow {
 public:
  /// `first` goes ahead of what is read. `count` grows by what is delivered. An `inspector` sees all first.
  Flow(Stream& from, Stream& to, std::string first, std::uint64_t& count, Inspector* inspector = nullptr);
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;
  ~Flow();

  /// What is read starts with the heads of an HTTP response.
  void expect_response() { heads_.emplace(); }
  /// Moves what it can without waiting. False if that was nothing. Throws if a read fails.
  bool advance(short& from_events, short& to_events);
  [[nodiscard]] bool over() const { return over_; }

 private:
  void try_for_pipe();
  bool deliver(short& events);
  std::optional<std::size_t> read_to_memory(short& events);
  std::optional<std::size_t> read_to_pipe(std::uint64_t most, short& events);

  Stream& from_;
  Stream& to_;
  std::string pending_;
  std::uint64_t& count_;
  Inspector* inspector_;
  std::optional<std::string> heads_;
  /// A long plain transfer goes through a pipe, and so is never copied to our memory.
  std::array<base::Fd, 2> pipe_;
  std::size_t piped_ = 0;
  bool stalled_ = false;
  bool ended_ = false;
  bool over_ = false;
};

/// Carries bytes until both flows are over, and notes in `moved` when it last did. Throws if nothing moves
/// for `idle`, a read fails, or `ended` becomes readable, unless the server has said all by then.
void relay(Flow& up, Flow& down, const Stream& client, const Stream& server, int ended, Clock::duration idle,
           std::atomic<Clock::time_point>& moved);

}  // namespace pinfold::proxy
