#include "supervisor/sandboxes/init_link.hpp"

#include "base/channel.hpp"
#include "base/codec.hpp"

namespace pinfold::supervisor {

InitLink::InitLink(base::Fd channel, loop::Callback on_change)
    : channel_(std::move(channel)), on_change_(std::move(on_change)) {
  channel_.when(loop::Event::kReadable, [this] { receive(); });
}

bool InitLink::send(const init::Request& request, const std::vector<int>& fds) {
  try {
    return channel_ && base::send_packet(channel_.fd(), base::encode(request), fds) == base::Transfer::kDone;
  } catch (const base::Failure&) {
    return false;
  }
}

void InitLink::receive() {
  while (!state_.settled()) {
    try {
      const base::Packet packet = base::receive_packet(channel_.fd());
      if (packet.transfer == base::Transfer::kWouldBlock) break;
      state_.closed =
          packet.transfer == base::Transfer::kClosed || !accept(base::decode<init::Event>(packet.bytes));
    } catch (const base::Failure&) {
      state_.closed = true;
    }
  }
  if (state_.closed) channel_.close();
  if (!state_.settled()) channel_.when(loop::Event::kReadable, [this] { receive(); });
  on_change_();
}

bool InitLink::accept(const init::Event& event) {
  if (std::holds_alternative<init::Ready>(event)) return !std::exchange(state_.ready, true);
  if (state_.started) {
    if (const auto* ended = std::get_if<init::Ended>(&event)) state_.ended = *ended;
    return state_.ended.has_value();
  }
  if (const auto* failed = std::get_if<init::Failed>(&event)) state_.failed = *failed;
  if (const auto* failed = std::get_if<init::StartFailed>(&event)) state_.start_failed = *failed;
  state_.started = state_.ready && std::holds_alternative<init::Started>(event);
  return state_.started || state_.settled();
}

}  // namespace pinfold::supervisor
