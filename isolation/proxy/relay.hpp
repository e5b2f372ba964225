// Bytes between two streams, in constant memory.
#pragma once

#include <array>

#include "isolation/proxy/stream.hpp"

namespace pinfold::proxy {

/// One direction.
class Flow {
 public:
  /// `first` goes ahead of what is read. `count` grows by what is delivered.
  Flow(Stream& from, Stream& to, std::string first, std::uint64_t& count)
      : from_(from), to_(to), pending_(std::move(first)), count_(count) {}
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
  std::optional<std::size_t> read_to_pipe(short& events);

  Stream& from_;
  Stream& to_;
  std::string pending_;
  std::uint64_t& count_;
  std::optional<std::string> heads_;
  /// A long plain transfer goes through a pipe, and so is never copied to our memory.
  std::array<base::Fd, 2> pipe_;
  std::size_t piped_ = 0;
  bool ended_ = false;
  bool over_ = false;
};

/// Carries bytes until both flows are over. Throws if nothing moves for `idle`, a read fails, or the sandbox
/// ends.
void relay(Flow& up, Flow& down, const Stream& client, const Stream& server, int ended, Clock::duration idle);

}  // namespace pinfold::proxy
