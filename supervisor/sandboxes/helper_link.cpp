#include "supervisor/sandboxes/helper_link.hpp"

#include <fcntl.h>

#include "base/channel.hpp"
#include "base/codec.hpp"

namespace pinfold::supervisor {
namespace {

void refuse_later(std::uint64_t ticket, HelperLink::Handler handler, const std::string& message) {
  loop::post([ticket, handler = std::move(handler), message] {
    handler({ticket, base::Fault{base::Cause::kHost, message}}, {});
  });
}

}  // namespace

HelperLink::HelperLink(base::Fd channel, loop::Callback on_lost)
    : channel_(std::move(channel)), on_lost_(std::move(on_lost)) {
  channel_.when(loop::Event::kReadable, [this] { receive(); });
}

void HelperLink::ask(const launcher::Request& request, int connection, Handler handler) {
  if (!channel_) return refuse_later(request.ticket, std::move(handler), "the daemon is stopping");
  base::Fd copy(connection < 0 ? -1 : ::fcntl(connection, F_DUPFD_CLOEXEC, 0));
  if (connection >= 0 && !copy) {
    return refuse_later(request.ticket, std::move(handler),
                        base::Failure(errno, "pass on the connection").what());
  }
  handlers_.emplace(request.ticket, std::move(handler));
  outbox_.push_back({base::encode(request), std::move(copy)});
  flush();
}

void HelperLink::flush() {
  try {
    for (; channel_ && !outbox_.empty(); outbox_.pop_front()) {
      const Outgoing& next = outbox_.front();
      const auto fds = next.connection ? std::vector{next.connection.get()} : std::vector<int>{};
      if (base::send_packet(channel_.fd(), next.bytes, fds) == base::Transfer::kWouldBlock) {
        return channel_.when(loop::Event::kWritable, [this] { flush(); });
      }
    }
  } catch (const base::Failure&) {
    // Short of kernel memory, or too many descriptors are in flight. Both pass.
    retry_.at(loop::after(0.05), [this] { flush(); });
  }
}

void HelperLink::receive() {
  base::Packet packet = base::receive_packet(channel_.fd());
  if (packet.transfer == base::Transfer::kClosed) return lose();
  channel_.when(loop::Event::kReadable, [this] { receive(); });
  if (packet.transfer == base::Transfer::kWouldBlock) return;
  const auto reply = base::decode<launcher::Reply>(packet.bytes);
  const auto first = handlers_.lower_bound(reply.ticket);
  base::codec::require(first != handlers_.end() && first->first == reply.ticket);
  handlers_.extract(first).mapped()(reply, std::move(packet.fds));
}

void HelperLink::lose() {
  channel_.close();
  outbox_.clear();
  for (auto& [ticket, handler] : std::exchange(handlers_, {})) {
    refuse_later(ticket, std::move(handler), "the daemon is stopping");
  }
  on_lost_();
}

}  // namespace pinfold::supervisor
