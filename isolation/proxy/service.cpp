#include "isolation/proxy/service.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "base/shares.hpp"
#include "isolation/proxy/connection.hpp"
#include "isolation/proxy/stream.hpp"

namespace pinfold::proxy {
namespace {

constexpr long kMaxSandboxes = 8192;
constexpr std::size_t kMaxConnections = 4096;
constexpr std::size_t kMaxForASandbox = 128;
/// Each connection makes records, so a sandbox gets a burst of them, and then one in each interval.
constexpr int kBurst = 1000;
constexpr std::chrono::milliseconds kInterval(10);

void check_listener(int listener) {
  for (const auto& [option, wanted] : {std::pair<int, int>(SO_PROTOCOL, IPPROTO_TCP), {SO_ACCEPTCONN, 1}}) {
    int value = 0;
    socklen_t size = sizeof value;
    if (::getsockopt(listener, SOL_SOCKET, option, &value, &size) != 0 || value != wanted)
      throw base::Failure(base::Cause::kHost, "the sandbox gave no listener");
  }
  base::check(::fcntl(listener, F_SETFL, O_NONBLOCK), "fcntl");
}

}  // namespace

/// Its channel closes with its last connection, which tells the supervisor that all is reported.
struct Service::Sandbox {
  base::Fd channel;
  base::Fd listener;
  Serve request;
  base::Caller caller;
  std::size_t connections = 0;
  std::uint64_t accepted = 0;
  std::shared_ptr<void> counted;

  void report(const Report& message) const {
    if (base::send_packet(channel.get(), base::encode(message)) != base::Transfer::kDone)
      throw std::runtime_error("the supervisor has gone");  // Nothing goes on unreported.
  }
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
  const auto sandbox = std::make_shared<Sandbox>(Sandbox{.channel = std::move(packet.fds[0])});
  const auto decline = [&](const base::Fault& fault) {
    // This must never wait, because the supervisor chose this socket and this thread takes in each new
    // policy.
    const std::string bytes = base::encode(Report(fault));
    ::send(sandbox->channel.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  };
  try {
    if (packet.fds.size() != 4) throw base::Failure(base::Cause::kBusy, "the proxy is out of descriptors");
    sandbox->request = base::decode<Serve>(base::read_all(packet.fds[1].get(), "the allow-list", 1 << 20));
    if (sandbox->request.allow.size() > base::kMaxAllowed)
      throw base::Failure(base::Cause::kInvalid, "the allow-list is too long");
    if (served_.use_count() > kMaxSandboxes)
      throw base::Failure(base::Cause::kBusy, "the proxy serves as many sandboxes as it can");
    sandbox->counted = served_;
    for (std::string& entry : sandbox->request.allow) entry = base::parse_allowed(entry).text();
    sandbox->listener = std::move(packet.fds[2]);
    check_listener(sandbox->listener.get());
    sandbox->caller = base::caller_of(packet.fds[3].get(), setup_.socket_path, setup_.supervisor_uid);
    if (grant_for(sandbox->request.profile, sandbox->caller)->profile.empty())
      throw base::Failure(base::Cause::kDenied, "the policy gives this caller no allow-list");
    std::thread(&Service::listen, this, sandbox).detach();
  } catch (const std::exception&) {
    decline(base::current_fault());
  }
}

void Service::listen(const std::shared_ptr<Sandbox>& sandbox) try {
  sandbox->report(Serving{});
  std::array<pollfd, 2> watched{{{sandbox->channel.get(), POLLIN, 0}, {sandbox->listener.get(), POLLIN, 0}}};
  Clock::time_point due;
  while (::poll(watched.data(), watched.size(), -1) > 0 && watched[0].revents == 0) {
    due = std::max(due, Clock::now() - (kBurst * kInterval));
    if (due < Clock::now() && accept(sandbox)) {
      due += kInterval;
    } else {
      ::poll(watched.data(), 1, kInterval.count());  // It waits in the listener's queue.
    }
  }
} catch (const std::exception&) {
  return;  // Its listener closes, so the sandbox reaches nothing.
}

bool Service::count(Sandbox& sandbox, bool in) {
  const std::scoped_lock lock(mutex_);
  std::size_t& own = by_caller_[sandbox.caller.uid];
  if (in && (sandbox.connections == kMaxForASandbox || !base::has_share(own, connections_, kMaxConnections)))
    return false;
  for (std::size_t* counter : {&sandbox.connections, &own, &connections_}) in ? ++*counter : --*counter;
  return true;
}

bool Service::accept(const std::shared_ptr<Sandbox>& sandbox) {
  if (!count(*sandbox, true)) return false;
  const std::shared_ptr<void> counted(nullptr, [this, sandbox](void*) { count(*sandbox, false); });
  base::Fd socket(::accept4(sandbox->listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) return false;
  try {
    std::thread([this, sandbox, counted, number = ++sandbox->accepted, socket = std::move(socket)]() mutable {
      const auto grant = grant_for(sandbox->request.profile, sandbox->caller);
      serve_connection(std::move(socket), number,
                       {*grant, sandbox->request.allow, sandbox->channel.get(),
                        [&](const Traffic& traffic) { sandbox->report(traffic); }});
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace pinfold::proxy
