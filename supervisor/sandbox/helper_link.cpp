#include "supervisor/sandbox/helper_link.hpp"

#include <fcntl.h>

#include "base/channel.hpp"
#include "base/codec.hpp"

namespace pinfold::supervisor {
namespace {

void fail_later(std::uint64_t ticket, std::weak_ptr<const HelperLink::Handler> weak,
                const std::string& message) {
  loop::post([ticket, weak = std::move(weak), message] {
    if (const auto handler = weak.lock()) (*handler)({ticket, base::Fault{base::Cause::kHost, message}}, {});
  });
}

}  // namespace

base::Fault fault_in(const launcher::Reply& reply) {
  const auto* fault = std::get_if<base::Fault>(&reply.body);
  return fault != nullptr ? *fault : base::Fault{base::Cause::kBusy, "the daemon is out of descriptors"};
}

HelperLink::HelperLink(base::Fd channel) : channel_(std::move(channel)) {
  channel_.when(loop::Event::kReadable, [this] { receive(); });
}

loop::Subscription HelperLink::ask(const launcher::Request& request, int attached, Handler handler) {
  auto subscription = std::make_shared<const Handler>(std::move(handler));
  base::Fd copy(attached < 0 ? -1 : ::fcntl(attached, F_DUPFD_CLOEXEC, 0));
  if (!channel_) {
    fail_later(request.ticket, subscription, "the daemon is stopping");
  } else if (attached >= 0 && !copy) {
    fail_later(request.ticket, subscription, base::Failure(errno, "pass on the connection").what());
  } else {
    handlers_.emplace(request.ticket, subscription);
    outbox_.push_back({base::encode(request), std::move(copy)});
    flush();
  }
  return subscription;
}

void HelperLink::flush() {
  try {
    for (; channel_ && !outbox_.empty(); outbox_.pop_front()) {
      const Outgoing& next = outbox_.front();
      const auto fds = next.attached ? std::vector{next.attached.get()} : std::vector<int>{};
      if (base::send_packet(channel_.fd(), next.bytes, fds) == base::Transfer::kWouldBlock) {
        return channel_.when(loop::Event::kWritable, [this] { flush(); });
      }
    }
  } catch (const base::Failure&) {
    // The kernel is short of memory, or too many descriptors are in flight. Both pass.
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
  if (const auto handler = handlers_.extract(first).mapped().lock()) (*handler)(reply, std::move(packet.fds));
}

void HelperLink::lose() {
  channel_.close();
  outbox_.clear();
  for (auto& [ticket, handler] : std::exchange(handlers_, {})) {
    fail_later(ticket, std::move(handler), "the daemon is stopping");
  }
  lost.notify();
}

}  // namespace pinfold::supervisor
