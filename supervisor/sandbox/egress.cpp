#include "supervisor/sandbox/egress.hpp"

#include <fcntl.h>

#include "audit/record.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kProxyStartSeconds = 30;
constexpr std::size_t kRefusalsKept = 16;
/// More than a channel of the usual size holds, and so all that had been sent. Each may cost a sync.
constexpr std::size_t kAllReports = 320;

}  // namespace

Egress::Egress(Log& log, const policy::Plan& plan, std::function<Json()> about)
    : log_(log), allowed_{plan.profile->name, plan.allow_hosts}, about_(std::move(about)){}

loop::Task<void> Egress::start(int proxy, InitLink& init, int connection) {
  const base::Fd caller(base::check(::fcntl(connection, F_DUPFD_CLOEXEC, 0), "keep the connection"));
  const loop::Clock::time_point limit = loop::after(kProxyStartSeconds);
  const init::Request listen = init::Listen{};
  const std::vector<base::Fd> sockets = co_await init.ask_for_sockets(listen);
  if (sockets.empty()) throw Error(ErrorCode::kCommandUnavailable, "the sandbox gave no listener for the proxy");
  const base::Fd& listener = sockets[0];

  auto ends = base::make_channel();
  const base::Fd allowed = base::memory_file(base::encode(allowed_));
  if (base::send_packet(proxy, "+", {ends.second.get(), allowed.get(), listener.get(), caller.get()}) !=
      base::Transfer::kDone)
    throw Error(ErrorCode::kBusy, "the proxy takes no requests now");
  ends.second.reset();
  channel_ = loop::Watch(std::move(ends.first));
  watch();
  co_await loop::until(changed_, [this] { return serving_ || !channel_; }, limit);
  if (declined_) throw refusal(*declined_);
  if (!serving_) throw Error(ErrorCode::kCommandUnavailable, "the proxy did not start");
}

loop::Task<void> Egress::finish() {
  if (channel_) base::send_packet(channel_.fd(), "+");
  co_await loop::until(changed_, [this] { return !channel_; }, loop::after(1));
}

void Egress::watch() {
  channel_.when(loop::Event::kReadable, [this] {
    receive(16);
    watch();
    changed_.notify();
  });
}

void Egress::receive(std::size_t most) try {
  for (; channel_ && most > 0; --most) {
    const base::Packet packet = base::receive_packet(channel_.fd());
    if (packet.transfer == base::Transfer::kWouldBlock) return;
    if (packet.transfer == base::Transfer::kClosed) return channel_.close();
    const auto report = base::decode<proxy::Report>(packet.bytes);
    serving_ = serving_ || std::holds_alternative<proxy::Serving>(report);
    if (const auto* declined = std::get_if<base::Fault>(&report)) declined_ = *declined;
    if (const auto* traffic = std::get_if<proxy::Traffic>(&report)) record(*traffic);
  }
} catch (const base::Failure&) {
  channel_.close();  // The proxy then ends its connections.
}

void Egress::record(const proxy::Traffic& traffic) {
  using Kind = proxy::Traffic::Kind;
  Json members = about_();
  members.update({{"to_host", traffic.host}, {"to_port", traffic.port}});
  if (traffic.kind != Kind::kOpened)
    members.update({{"sent_bytes", traffic.sent_bytes}, {"received_bytes", traffic.received_bytes}});
  for (const auto& [key, text] :
       {std::pair("route", &traffic.route), {"address", &traffic.address}, {"message", &traffic.message}}) {
    if (!text->empty()) members[key] = *text;
  }
  const auto opened = open_.extract(traffic.number);
  const std::string id = opened ? opened.mapped() : random_id();
  std::string_view type = traffic.kind == Kind::kOpened ? "network.open" : "network.close";
  if (traffic.kind == Kind::kOpened) open_.emplace(traffic.number, id);
  if (traffic.kind == Kind::kRefused) {
    type = audit::kRefusal;
    members.update({{"method", "network.open"}, {"error_code", name_of(ErrorCode::kPolicyDenied)}});
    const NetworkRefusal refusal{traffic.host, traffic.port, traffic.message};
    std::erase_if(refusals_, [&refusal](const auto& entry) { return entry.second == refusal; });
    refusals_.emplace_back(++refused_, refusal);
    if (refusals_.size() > kRefusalsKept) refusals_.pop_front();
  }
  log_.note(type, id, std::move(members));
}

std::uint64_t Egress::refused() {
  receive(kAllReports);
  return refused_;
}

std::vector<NetworkRefusal> Egress::refusals_since(std::uint64_t mark) {
  receive(kAllReports);
  std::vector<NetworkRefusal> found;
  for (const auto& [count, refusal] : refusals_) {
    if (count > mark) found.push_back(refusal);
  }
  return found;
}

}  // namespace pinfold::supervisor
