#include "isolation/proxy/service.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/shares.hpp"
#include "isolation/proxy/connection.hpp"

namespace pinfold::proxy {
namespace {

constexpr long kMaxSandboxes = 8192;
constexpr std::size_t kMaxConnections = 4096;
constexpr std::size_t kMaxForASandbox = 128;
/// Each connection and each refusal makes records, so a sandbox gets a burst of them, and then one in each
/// interval.
constexpr int kBurst = 1000;
constexpr std::chrono::microseconds kInterval(10'000);
/// The same for a packet that makes no record.
constexpr std::chrono::microseconds kPacketInterval(100);

constexpr std::size_t kMaxAccessBytes = 1 << 20;

/// A socket's queue holds fewer than this, so all that had come are taken.
void report_waiting_refusals(Gate& gate) {
  constexpr int kMost = 512;
  for (std::size_t index = redirect::kRefusals; index < gate.sockets().size();
       index += redirect::kSocketsOfAFamily) {
    for (int count = 0; count < kMost && gate.report_refusal(gate.sockets()[index].get());) ++count;
  }
}

}  // namespace

struct Service::Sandbox {
  Gate gate;
  Serve request{};
  base::Caller caller{};
  std::shared_ptr<void> counted{};
};

void Service::use(Grants grants) {
  const std::scoped_lock lock(mutex_);
  grants_ = std::make_shared<const Grants>(std::move(grants));
}

std::shared_ptr<const Grant> Service::grant_for(const std::string& profile, const base::Caller& caller) {
  const std::scoped_lock lock(mutex_);
  for (const Grant& grant : *grants_) {
    if (grant.profile == profile && grant.callers.includes(caller)) return {grants_, &grant};
  }
  return std::make_shared<const Grant>(Grant{.idle_ms = 1000});
}

void Service::answer(base::Packet packet) {
  if (packet.fds.empty()) return;
  const std::shared_ptr<Sandbox> sandbox(new Sandbox{Gate(std::move(packet.fds[0]))});
  const auto decline = [&](const base::Fault& fault) {
    // This must never wait, because the supervisor chose this socket and this thread takes in each new
    // policy.
    const std::string bytes = base::encode(Report(fault));
    ::send(sandbox->gate.channel(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  };
  try {
    if (packet.fds.size() != 3) throw base::Failure(base::Cause::kBusy, "the proxy is out of descriptors");
    sandbox->request =
        base::decode<Serve>(base::read_all(packet.fds[1].get(), "the allow-list", kMaxAccessBytes));
    if (served_.use_count() > kMaxSandboxes)
      throw base::Failure(base::Cause::kBusy, "the proxy serves as many sandboxes as it can");
    sandbox->counted = served_;
    sandbox->caller = base::caller_of(packet.fds[2].get(), setup_.socket_path, setup_.supervisor_uid);
    if (grant_for(sandbox->request.profile, sandbox->caller)->profile.empty())
      throw base::Failure(base::Cause::kDenied, "the policy gives this caller no allow-list");
    std::thread(&Service::listen, this, sandbox).detach();
  } catch (const std::exception&) {
    decline(base::current_fault());
  }
}

void Service::listen(const std::shared_ptr<Sandbox>& sandbox) try {
  Gate& gate = sandbox->gate;
  const std::shared_ptr<void> at_the_end(nullptr, [&gate](void*) { gate.end_all(); });
  const auto grant = [&] { return grant_for(sandbox->request.profile, sandbox->caller); };
  gate.open(base::receive_packet(gate.channel()).fds);
  gate.change(std::move(sandbox->request.access), *grant());
  gate.report(Done{});
  std::vector<pollfd> watched{{gate.channel(), POLLIN, 0}};
  for (const base::Fd& socket : gate.sockets()) watched.push_back({socket.get(), POLLIN, 0});
  Clock::time_point due;
  while (::poll(watched.data(), watched.size(), -1) > 0 &&
         (watched[0].revents == 0 || take_order(*sandbox))) {
    due = std::max(due, Clock::now() - (kBurst * kInterval));
    bool has_worked = watched[0].revents != 0;
    for (std::size_t index = 1; index < watched.size() && due < Clock::now(); ++index) {
      if (watched[index].revents == 0) continue;
      const int socket = watched[index].fd;
      const std::size_t kind = (index - 1) % redirect::kSocketsOfAFamily;
      const std::uint64_t events = gate.events();
      const bool accepted = kind == redirect::kListener && accept(sandbox, socket);
      if (accepted || (kind == redirect::kDatagrams && gate.answer_query(socket, *grant())) ||
          (kind == redirect::kRefusals && gate.report_refusal(socket)))
        has_worked = true;
      due += accepted || gate.events() != events ? kInterval : kPacketInterval;
    }
    if (!has_worked)
      ::poll(watched.data(), 1,
             std::chrono::ceil<std::chrono::milliseconds>(kInterval)
                 .count());  // The rest waits in the sockets' queues.
  }
  report_waiting_refusals(gate);
} catch (const std::exception&) {
  const std::string bytes = base::encode(Report(base::current_fault()));
  ::send(sandbox->gate.channel(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool Service::take_order(Sandbox& sandbox) {
  Gate& gate = sandbox.gate;
  const base::Packet packet = base::receive_packet(gate.channel());
  auto order = packet.transfer == base::Transfer::kDone ? base::decode<Order>(packet.bytes) : Finish{};
  if (auto* verdict = std::get_if<Verdict>(&order)) {
    gate.on_verdict(std::move(*verdict));
    return true;
  }
  if (const auto* flush = std::get_if<Flush>(&order)) {
    report_waiting_refusals(gate);
    if (flush->end_all) gate.end_all();
  } else if (std::holds_alternative<Change>(order)) {
    gate.change(
        base::decode<Access>(base::read_all(packet.fds.at(0).get(), "the allow-list", kMaxAccessBytes)),
        *grant_for(sandbox.request.profile, sandbox.caller));
  } else {
    return false;
  }
  gate.report(Done{});
  return true;
}

bool Service::count(uid_t caller, bool in) {
  const std::scoped_lock lock(mutex_);
  std::size_t& own = by_caller_[caller];
  if (in && !base::has_share(own, connections_, kMaxConnections)) return false;
  for (std::size_t* counter : {&own, &connections_}) *counter = in ? *counter + 1 : *counter - 1;
  return true;
}

bool Service::accept(const std::shared_ptr<Sandbox>& sandbox, int listener) try {
  Gate& gate = sandbox->gate;
  if (gate.connections() >= kMaxForASandbox || !count(sandbox->caller.uid, true)) {
    gate.end_an_abandoned_one();
    return false;
  }
  const std::shared_ptr<void> counted(nullptr, [this, sandbox](void*) { count(sandbox->caller.uid, false); });
  base::Fd socket(base::check(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK), "accept"));
  const std::shared_ptr<Passage> passage =
      gate.add(std::move(socket), grant_for(sandbox->request.profile, sandbox->caller));
  const std::shared_ptr<void> listed(nullptr, [sandbox, passage](void*) { sandbox->gate.remove(passage); });
  std::thread([sandbox, passage, counted, listed] { serve_connection(sandbox->gate, *passage); }).detach();
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace pinfold::proxy
