#include "isolation/proxy/gate.hpp"

#include <netinet/in.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"

namespace pinfold::proxy {
namespace {

using base::Cause;
using base::Failure;
using redirect::Knock;

constexpr const char* kNotListed = "it is not on the allow-list";

void check_listener(int listener) {
  for (const auto& [option, wanted] : {std::pair<int, int>(SO_PROTOCOL, IPPROTO_TCP), {SO_ACCEPTCONN, 1}}) {
    int value = 0;
    socklen_t size = sizeof value;
    if (::getsockopt(listener, SOL_SOCKET, option, &value, &size) != 0 || value != wanted)
      throw Failure(Cause::kHost, "the sandbox gave no listener");
  }
  base::check(::fcntl(listener, F_SETFL, O_NONBLOCK), "fcntl");
}

bool grants(const Grant& grant, const base::Authority& target) {
  return grant.any_list || base::allows(grant.allow, target);
}

bool is_host_name(const std::string& name) try {
  const base::Authority parsed = base::parse_authority(name);
  return parsed.host == name && !parsed.is_address();
} catch (const Failure&) {
  return false;
}

/// Programs ask these about the sandbox itself, and not in order to connect.
bool is_about_itself(const std::string& name) {
  return name.empty() || name == "pinfold" || name == "localhost" || name.ends_with(".in-addr.arpa") ||
         name.ends_with(".ip6.arpa");
}

}  // namespace

void Gate::report(const Report& message) const {
  if (base::send_packet(channel(), base::encode(message)) != base::Transfer::kDone)
    throw std::runtime_error("the supervisor has gone");
}

void Gate::open(std::vector<base::Fd> sockets) {
  if (sockets.empty() || (sockets.size() > 1 && sockets.size() % redirect::kSocketsOfAFamily != 0))
    throw Failure(Cause::kBusy, "the proxy is out of descriptors");
  for (std::size_t first = 0; first < sockets.size(); first += redirect::kSocketsOfAFamily)
    check_listener(sockets[first].get());
  sockets_ = std::move(sockets);
}

std::set<std::uint16_t> Gate::ports_of(const std::string& host) const {
  constexpr std::array<std::uint16_t, 2> kWebPorts{80, 443};
  std::set<std::uint16_t> ports;
  for (const base::Authority& entry : entries_) {
    if (!base::allows({entry.text()}, {host, entry.port})) continue;
    if (entry.port) {
      ports.insert(*entry.port);
    } else {
      ports.insert(kWebPorts.begin(), kWebPorts.end());
    }
  }
  return ports;
}

void Gate::knock_at(const Opening& opening, Knock what) const {
  const auto& [address, port] = opening;
  const std::size_t index =
      redirect::kDatagrams + (address.starts_with('[') ? std::size_t{redirect::kSocketsOfAFamily} : 0U);
  if (index < sockets_.size()) knock(sockets_[index].get(), what, {address, port});
}

void Gate::knock_for(const std::string& name, Knock what) const {
  for (const std::uint16_t port : ports_of(name)) knock_at({stand_ins_.address_of(name).value(), port}, what);
}

std::set<Gate::Opening> Gate::openings() const {
  std::set<Opening> open;
  const auto add = [&](const std::string& host, const std::string& address) {
    for (const std::uint16_t port : ports_of(host)) open.emplace(address, port);
  };
  for (const base::Authority& entry : entries_) {
    if (entry.is_address()) add(entry.host, entry.host);
  }
  for (const std::string& name : stand_ins_.names()) add(name, stand_ins_.address_of(name).value());
  return open;
}

void Gate::change(Access access, const Grant& grant) {
  if (access.allow.size() > base::kMaxAllowed) throw Failure(Cause::kInvalid, "the allow-list is too long");
  std::vector<base::Authority> entries;
  for (std::string& entry : access.allow) entry = entries.emplace_back(base::parse_allowed(entry)).text();
  const Lock lock(mutex_);
  const std::set<Opening> before = openings();
  entries_ = std::move(entries);
  access_ = std::move(access);
  for (const base::Authority& entry : entries_) {
    if (!entry.is_address() && !entry.host.starts_with('*') && !stand_ins_.address_of(entry.host))
      stand_ins_.add(entry.host);
  }
  while (stand_ins_.names().size() > StandIns::kMost) stand_ins_.forget_oldest();
  for (const auto& passage : passages_) {
    if (passage->target && (passage->is_asked_about || !allows(*passage)))
      end(*passage, "the sandbox's allow-list no longer has it");
  }
  // What stays open is never closed meanwhile, as a packet for it would be answered with a reset.
  const std::set<Opening> after = openings();
  for (const Opening& opening : before) {
    if (!after.contains(opening)) knock_at(opening, Knock::kClose);
  }
  for (const Opening& opening : after) knock_at(opening, Knock::kOpen);
  const Knock for_the_rest = grant.asks && access_.has_network ? Knock::kOpenAll : Knock::kCloseAll;
  for (const char* own : {"127.0.0.1", "[::1]"}) knock_at({own, base::kProxyPort}, for_the_rest);
}

std::string Gate::stand_in_for(const std::string& name) {
  if (const auto known = stand_ins_.address_of(name)) return *known;
  ++events_;
  const Lock lock(mutex_);
  if (stand_ins_.names().size() >= StandIns::kMost) {
    knock_for(stand_ins_.names().front(), Knock::kClose);
    stand_ins_.forget_oldest();
  }
  const std::string& address = stand_ins_.add(name);
  knock_for(name, Knock::kOpen);
  return address;
}

bool Gate::answer_query(int socket, const Grant& grant) {
  const std::optional<Question> question = receive_question(socket);
  const std::optional<Query> query = question ? read_query(question->bytes) : std::nullopt;
  if (!query) return question.has_value();
  const std::string& name = query->name;
  const bool is_name = is_host_name(name);
  std::optional<std::string> address;
  if (is_about_itself(name)) {
    if (name == "localhost") address = "127.0.0.1";
  } else if (is_name && ((grant.asks && access_.has_network) || !ports_of(name).empty())) {
    address = stand_in_for(name);
  } else if (last_refused_query_ == std::pair(name, !query->wants_ipv4)) {
    last_refused_query_ = {};
  } else {
    last_refused_query_ = {name, query->wants_ipv4};
    ++events_;
    report(Traffic{.number = ++accepted_,
                   .host = is_name ? name : "",
                   .message = is_name ? kNotListed : "it looked up what is no host's name"});
  }
  send_answer(sockets_.at(redirect::kRefusals).get(), *question, answer_to(*query, address));
  return true;
}

bool Gate::report_refusal(int socket) {
  const std::optional<base::Authority> refused = receive_refusal(socket);
  if (!refused || is_own_address(refused->host)) return refused.has_value();
  const base::Authority target = named(*refused);
  ++events_;
  report(Traffic{.number = ++accepted_,
                 .host = target.host,
                 .port = target.port.value(),
                 .message = kNotListed,
                 .by_kernel = true});
  return true;
}

void Gate::on_verdict(Verdict verdict) {
  const Lock lock(mutex_);
  const auto found =
      std::ranges::find(passages_, verdict.number, [](const auto& passage) { return passage->number; });
  if (found != passages_.end()) (*found)->verdict = std::move(verdict.refusal);
  changed_.notify_all();
}

std::shared_ptr<Passage> Gate::add(base::Fd client, std::shared_ptr<const Grant> grant) {
  base::Fd ended(base::check(::eventfd(0, EFD_CLOEXEC), "eventfd"));
  std::shared_ptr<Passage> passage(
      new Passage{++accepted_, std::move(grant), Stream(std::move(client)), std::move(ended)});
  const Lock lock(mutex_);
  return passages_.emplace_back(std::move(passage));
}

void Gate::remove(const std::shared_ptr<Passage>& passage) {
  const Lock lock(mutex_);
  passages_.remove(passage);
}

std::size_t Gate::connections() const {
  const Lock lock(mutex_);
  return passages_.size();
}

/// Its thread may be in the middle of a transfer, or of a look-up. It gets no more from the client from here
/// on.
void Gate::end(Passage& passage, const std::string& why) {
  if (!passage.why_ended.empty()) return;
  passage.why_ended = why;
  ::eventfd_write(passage.ended.get(), 1);
  passage.client.abort();
  changed_.notify_all();
}

void Gate::end_all() {
  const Lock lock(mutex_);
  for (const auto& passage : passages_) end(*passage, "the sandbox ended");
}

void Gate::end_an_abandoned_one() {
  constexpr std::chrono::seconds kLeastQuiet(1);
  const Lock lock(mutex_);
  Passage* quietest = nullptr;
  for (const auto& passage : passages_) {
    pollfd client{passage->client.fd(), POLLRDHUP, 0};
    const Clock::time_point to_beat =
        quietest != nullptr ? quietest->moved.load() : Clock::now() - kLeastQuiet;
    if (passage->why_ended.empty() && passage->moved.load() < to_beat && ::poll(&client, 1, 0) == 1)
      quietest = passage.get();
  }
  if (quietest != nullptr) end(*quietest, "its client had closed, and another needed its place");
}

std::string Gate::why_ended(const Passage& passage) const {
  const Lock lock(mutex_);
  return passage.why_ended;
}

base::Authority Gate::named(base::Authority target) const {
  const Lock lock(mutex_);
  target.host = stand_ins_.name_at(target.host).value_or(target.host);
  return target;
}

bool Gate::lists(const base::Authority& target, const Grant& grant) const {
  const Lock lock(mutex_);
  return base::allows(access_.allow, target) && grants(grant, target);
}

bool Gate::lets_use(Passage& passage, const base::Authority& address) {
  const Lock lock(mutex_);
  if (!base::allows(access_.allow, address) || !grants(*passage.grant, address)) return false;
  passage.private_addresses.push_back(address);
  return true;
}

bool Gate::allows(const Passage& passage) const {
  if (passage.is_route) return access_.has_network;
  const auto is_listed = [this](const base::Authority& target) {
    return base::allows(access_.allow, target);
  };
  return passage.target && is_listed(*passage.target) && grants(*passage.grant, *passage.target) &&
         std::ranges::all_of(passage.private_addresses, is_listed);
}

void Gate::await_verdict(Passage& passage, const Traffic& traffic) {
  report(traffic);
  Lock lock(mutex_);
  changed_.wait(lock, [&passage] { return passage.verdict || !passage.why_ended.empty(); });
  if (!passage.why_ended.empty()) throw Failure(Cause::kHost, passage.why_ended);
  const std::string refusal = std::exchange(passage.verdict, std::nullopt).value_or("");
  if (!refusal.empty()) throw Failure(Cause::kDenied, refusal);
}

bool Gate::admit(Passage& passage, Traffic traffic) {
  const base::Authority target{traffic.host, traffic.port};
  Lock lock(mutex_);
  passage.target = target;
  passage.is_route = !traffic.route.empty();
  const bool asks = passage.is_asked_about = !allows(passage);
  // An approver can be fooled, so a private address must be on the profile's own list.
  const bool may_ask = passage.grant->asks && access_.has_network &&
                       (!target.is_address() || is_public(target.host) || grants(*passage.grant, target));
  lock.unlock();
  if (asks && !may_ask) throw Failure(Cause::kDenied, kNotListed);
  traffic.kind = Traffic::Kind::kAsking;
  if (asks) await_verdict(passage, traffic);
  traffic.kind = Traffic::Kind::kOpened;
  await_verdict(passage, traffic);
  return asks;
}

}  // namespace pinfold::proxy
