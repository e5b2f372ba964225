#include "supervisor/sandbox/egress.hpp"

#include <fcntl.h>

#include "audit/record.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/sandbox/sandbox.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kProxyAnswerSeconds = 30;
constexpr double kFirstRestartSeconds = 0.05;
constexpr double kSlowestRestartSeconds = 5;
constexpr std::size_t kRefusalsKept = 16;
/// More than a channel of the usual size holds, and so all that had been sent. Each may cost a sync.
constexpr std::size_t kAllReports = 320;
/// A command must not be able to bury an approver in questions.
constexpr std::size_t kMostOpenQuestions = 4;
constexpr std::size_t kMostHostsAskedAbout = 256;

proxy::Access access_of(const policy::Plan& plan) {
  return {plan.allow_hosts, plan.network == Network::kAllow};
}

}  // namespace

Egress::Egress(Sandbox& sandbox, const policy::Plan& plan, int connection)
    : sandbox_(sandbox),
      log_(sandbox.log()),
      allowed_{plan.profile->name, access_of(plan)},
      connection_(base::check(::fcntl(connection, F_DUPFD_CLOEXEC, 0), "keep the connection")) {}

Egress::~Egress() { forget_answers(); }

loop::Task<void> Egress::make_sockets() {
  Backing& backing = sandbox_.backing();
  if (backing.can_cover()) {
    backing.ask_for_redirect();
    const loop::Condition answered = [&backing] { return backing.redirect_is_answered(); };
    co_await loop::until(backing.changed, answered);
    base::Fd channel = backing.take_redirect();
    try {
      Sockets made = co_await receive_sockets(std::move(channel));
      sockets_ = std::move(made.fds);
      co_return;
    } catch (const Error& error) {
      why_not_redirected_ = error.what();
    }
  }
  const init::Request listen = init::Listen{};
  Sockets made = co_await backing.init().ask_for_sockets(listen);
  sockets_ = std::move(made.fds);
  if (sockets_.size() > 1 || !why_not_redirected_.empty()) co_return;
  why_not_redirected_ =
      backing.request().redirects
          ? "the container's engine or kernel does not let its init load nftables rules"
          : "a container of a user's daemon must be made with an allow-list for that, even an empty one";
}

loop::Task<void> Egress::start() {
  co_await make_sockets();
  ask_proxy_to_serve();
  const loop::Condition over = [this] { return done_ > 0 || !channel_; };
  co_await loop::until(changed_, over, loop::after(kProxyAnswerSeconds));
  if (declined_) throw refusal(*declined_);
  if (done_ == 0) throw Error(ErrorCode::kCommandUnavailable, "the proxy did not start");
  restarts_ = true;
  if (!channel_) on_proxy_lost();
}

void Egress::ask_proxy_to_serve() {
  auto ends = base::make_channel();
  const base::Fd allowed = base::memory_file(base::encode(allowed_));
  base::send_packet(ends.first.get(), "+", base::numbers_of(sockets_));
  if (base::send_packet(sandbox_.helpers().proxy.fd(), "+",
                        {ends.second.get(), allowed.get(), connection_.get()}) != base::Transfer::kDone)
    throw Error(ErrorCode::kBusy, "the proxy takes no requests now");
  channel_ = loop::Watch(std::move(ends.first));
  ordered_ = 1;
  done_ = 0;
  watch();
}

/// The monitor starts another proxy for the next request.
void Egress::on_proxy_lost() {
  channel_.close();
  unsent_.clear();
  ++losses_;
  notify_soon();
  for (const auto& [host, asked] : asked_) asked->waiting.clear();
  while (!open_.empty()) {
    proxy::Traffic cut = open_.begin()->second.second;
    cut.kind = proxy::Traffic::Kind::kClosed;
    cut.message = "the proxy ended, and its count of bytes is lost";
    on_traffic(cut);
  }
  if (!restarts_) return;
  restart_seconds_ =
      done_ > 0 ? kFirstRestartSeconds : std::min(2 * restart_seconds_, kSlowestRestartSeconds);
  done_ = 0;
  restart_timer_.at(loop::after(restart_seconds_), [this] {
    try {
      if (restarts_) ask_proxy_to_serve();
    } catch (const std::exception&) {
      on_proxy_lost();
    }
  });
}

void Egress::send(const proxy::Order& order, base::Fd attached) {
  if (!channel_) return;
  unsent_.emplace_back(base::encode(order), std::move(attached));
  send_waiting();
}

void Egress::send_waiting() try {
  for (; channel_ && !unsent_.empty(); unsent_.pop_front()) {
    const auto& [bytes, attached] = unsent_.front();
    if (base::send_packet(channel_.fd(), bytes,
                          attached ? std::vector{attached.get()} : std::vector<int>()) ==
        base::Transfer::kWouldBlock)
      return channel_.when(loop::Event::kWritable, [this] { send_waiting(); });
  }
} catch (const base::Failure&) {
  on_proxy_lost();  // With its channel closed, the proxy ends every connection.
}

loop::Task<void> Egress::change(const policy::Plan& plan) {
  base::Fd content = base::memory_file(base::encode(access_of(plan)));
  allowed_.access = access_of(plan);
  forget_answers();
  const std::uint64_t number = ++ordered_;
  const std::uint64_t losses = losses_;
  send(proxy::Change{}, std::move(content));
  // A proxy that has died carries nothing, and the next one gets the new list.
  const loop::Condition over = [&] { return !channel_ || losses_ != losses || done_ >= number; };
  const bool in_time = co_await loop::until(changed_, over, loop::after(kProxyAnswerSeconds));
  if (!in_time)
    throw Error(ErrorCode::kCommandOutcomeUnknown,
                "the proxy has the new list, but has not said that it holds: stop the sandbox to be sure");
}

loop::Task<void> Egress::flush(bool end_all) {
  if (end_all) forget_answers();
  const std::uint64_t number = ++ordered_;
  send(proxy::Flush{end_all});
  const loop::Condition over = [&] { return !channel_ || done_ >= number; };
  co_await loop::until(changed_, over, loop::after(1));
}

loop::Task<void> Egress::finish() {
  restarts_ = false;
  forget_answers();
  send(proxy::Finish{});
  co_await loop::until(changed_, [this] { return !channel_; }, loop::after(1));
  sockets_.clear();
  connection_.reset();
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
    if (packet.transfer == base::Transfer::kClosed) return on_proxy_lost();
    const auto report = base::decode<proxy::Report>(packet.bytes);
    if (std::holds_alternative<proxy::Done>(report)) ++done_;
    if (const auto* declined = std::get_if<base::Fault>(&report)) declined_ = *declined;
    if (const auto* traffic = std::get_if<proxy::Traffic>(&report)) on_traffic(*traffic);
  }
} catch (const base::Failure&) {
  on_proxy_lost();
}

void Egress::receive_all() {
  const std::uint64_t before = done_;
  receive(kAllReports);
  if (done_ != before) notify_soon();
}

/// Whoever waits goes on within the notification, and may destroy this.
void Egress::notify_soon() {
  notify_timer_.at(loop::Clock::now(), [this] { changed_.notify(); });
}

Json Egress::members_of(const proxy::Traffic& traffic) const {
  using TrafficKind = proxy::Traffic::Kind;
  Json members = sandbox_.about();
  members.update({{"to_host", traffic.host}, {"to_port", traffic.port}});
  if (traffic.kind == TrafficKind::kClosed || traffic.kind == TrafficKind::kRefused)
    members.update({{"sent_bytes", traffic.sent_bytes}, {"received_bytes", traffic.received_bytes}});
  for (const auto& [key, text] :
       {std::pair("route", &traffic.route), {"address", &traffic.address}, {"message", &traffic.message}}) {
    if (!text->empty()) members[key] = *text;
  }
  return members;
}

void Egress::on_traffic(const proxy::Traffic& traffic) {
  using TrafficKind = proxy::Traffic::Kind;
  if (traffic.kind == TrafficKind::kAsking) return on_question(traffic);
  Json members = members_of(traffic);
  const auto opened = open_.extract(traffic.number);
  const std::string id = opened ? opened.mapped().first : random_id();
  if (traffic.kind == TrafficKind::kOpened) {
    open_.try_emplace(traffic.number, id, traffic);
    return loop::spawn(record_opening(shared_from_this(), traffic.number, id, std::move(members)));
  }
  if (traffic.kind == TrafficKind::kClosed) return log_.note("network.close", id, std::move(members));
  members.update({{"method", "network.open"}, {"error_code", name_of(ErrorCode::kPolicyDenied)}});
  log_.note(audit::kRefusal, id, std::move(members));
  if (traffic.by_kernel) sandbox_.explain_closed_ports(1);
  const NetworkRefusal refusal{traffic.host, traffic.port, traffic.message};
  std::erase_if(refusals_, [&refusal](const auto& entry) { return entry.second == refusal; });
  refusals_.emplace_back(++refused_, refusal);
  if (refusals_.size() > kRefusalsKept) refusals_.pop_front();
}

loop::Task<void> Egress::record_opening(std::shared_ptr<Egress> self, std::uint64_t number, std::string id,
                                        Json members) {
  Log& log = self->log_;
  const std::uint64_t losses = self->losses_;
  const std::weak_ptr<Egress> weak = std::exchange(self, nullptr);
  const Log::Members made = [&members] { return std::move(members); };
  std::string refusal;
  try {
    co_await log.require("network.open", std::move(id), made);
  } catch (const Error& error) {
    refusal = error.what();
  }
  self = weak.lock();
  if (self && self->losses_ == losses) self->send(proxy::Verdict{number, refusal});
}

void Egress::on_question(const proxy::Traffic& traffic) {
  const std::string server = base::Authority{traffic.host, traffic.port}.text();
  if (const auto found = asked_.find(server); found != asked_.end()) {
    if (const auto& refusal = found->second->refusal) return send(proxy::Verdict{traffic.number, *refusal});
    return found->second->waiting.push_back(traffic.number);
  }
  const auto unanswered =
      std::ranges::count_if(asked_, [](const auto& each) { return !each.second->refusal; });
  if (std::cmp_greater_equal(unanswered, kMostOpenQuestions) || asked_.size() >= kMostHostsAskedAbout)
    return send(
        proxy::Verdict{traffic.number,
                       "it is not on the allow-list, and the approver has been asked about too many others"});
  const auto asked = asked_[server] = std::make_shared<Asked>();
  asked->waiting.push_back(traffic.number);
  loop::spawn(ask_approver(shared_from_this(), asked, members_of(traffic)));
}

loop::Task<void> Egress::ask_approver(std::shared_ptr<Egress> self, std::shared_ptr<Asked> asked,
                                      Json members) {
  loop::Task<void> question = self->sandbox_.helpers().ask_about_host(self->sandbox_.weak_from_this(),
                                                                      std::move(members), asked->cancel);
  const std::weak_ptr<Egress> weak = std::exchange(self, nullptr);
  std::string refusal;
  try {
    co_await std::move(question);
  } catch (const std::exception& error) {
    refusal = base::first_chars(error.what(), 1000);
  }
  self = weak.lock();
  if (!self || asked->cancel.requested()) co_return;
  asked->refusal = refusal;
  for (const std::uint64_t number : std::exchange(asked->waiting, {}))
    self->send(proxy::Verdict{number, refusal});
}

/// Whatever makes an answer void also ends the connections that wait for one.
void Egress::forget_answers() {
  for (const auto& [server, asked] : std::exchange(asked_, {})) asked->cancel.request(Status::kCancelled);
}

std::uint64_t Egress::refused() {
  receive_all();
  return refused_;
}

std::vector<NetworkRefusal> Egress::refusals_since(std::uint64_t mark) {
  receive_all();
  std::vector<NetworkRefusal> found;
  for (const auto& [count, refusal] : refusals_) {
    if (count > mark) found.push_back(refusal);
  }
  return found;
}

}  // namespace pinfold::supervisor
