#include "supervisor/sandbox/meter_link.hpp"

#include "base/channel.hpp"
#include "base/codec.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kMeterAnswerSeconds = 30;

}  // namespace

MeterLink::MeterLink(HelperLink& launcher, std::uint64_t ticket, meter::Begin begin, Handler handler)
    : begin_(std::move(begin)),
      handler_(std::move(handler)),
      starting_(launcher.ask({ticket, launcher::OpenMeter{}}, -1,
                             [this](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                               on_started(reply, std::move(fds));
                             })) {}

void MeterLink::on_started(const launcher::Reply& reply, std::vector<base::Fd> fds) {
  if (fds.size() != 1) return answer(fault_in(reply));
  channel_ = loop::Watch(std::move(fds[0]));
  channel_.when(loop::Event::kReadable, [this] { receive(); });
  send(base::encode(begin_));
  if (asked_) send(base::encode(*asked_));
}

void MeterLink::ask(meter::Look look) {
  asked_ = look;
  timeout_.at(loop::after(kMeterAnswerSeconds),
              [this] { answer(base::Fault{.message = "its meter does not answer"}); });
  if (channel_) send(base::encode(look));
}

/// If the meter has gone, its channel holds the reason.
void MeterLink::send(const std::string& message) try {
  base::send_packet(channel_.fd(), message);
} catch (const base::Failure&) {
  timeout_.at(loop::Clock::now(), [this, fault = base::current_fault()] { answer(fault); });
}

void MeterLink::receive() {
  meter::Event event;
  try {
    const base::Packet packet = base::receive_packet(channel_.fd());
    channel_.when(loop::Event::kReadable, [this] { receive(); });
    if (packet.transfer == base::Transfer::kWouldBlock) return;
    event = base::decode<meter::Event>(packet.bytes);
    const auto* reading = std::get_if<meter::Reading>(&event);
    base::codec::require(reading == nullptr || (asked_ && reading->disks.size() <= meter::kMaxDisks));
  } catch (const base::Failure&) {
    event = base::Fault{.message = "its meter has ended"};
  }
  answer(event);
}

void MeterLink::answer(const meter::Event& event) {
  asked_.reset();
  timeout_ = {};
  const Handler handler = handler_;
  handler(event);
}

}  // namespace pinfold::supervisor
