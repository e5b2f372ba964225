// File transfers. They happen in here, as the sandbox's user, so that nothing outside follows a sandbox's
// links.
#pragma once

#include <string>
#include <utility>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {

/// Takes the task's user and enters its `cwd`. Returns what `path` stands for.
std::string enter_for(const std::string& path, const TaskLocation& location, const Context& context);

/// Returns the request for a transfer's next piece, with its descriptor. Throws if the transfer was given up.
template <class Piece>
std::pair<Piece, base::Fd> next_piece(int channel, const Piece& first) {
  base::Packet packet = base::receive_packet(channel);
  const auto request = base::decode<Request>(packet.bytes);
  const auto* next = std::get_if<Piece>(&request);
  base::codec::require(next != nullptr && packet.fds.size() == 1);
  if (next->location.user != first.location.user)
    throw base::Failure(base::Cause::kInvalid, "every chunk of a write must name the same user");
  return {*next, std::move(packet.fds[0])};
}

Transferred read_file(const ReadFile& request, int pipe, const Context& context);
/// With `more`, it answers that chunk and takes the next from `channel` itself.
Transferred write_file(int channel, const WriteFile& request, int source, const Context& context);

}  // namespace pinfold::init
