#include "supervisor/rpc/server.hpp"

#include <sys/socket.h>

#include <algorithm>

#include <fmt/format.h>

#include "pinfold/version.hpp"
#include "supervisor/errors.hpp"
#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxConnections = 1024;
/// Callers who are refused get a reason, but cannot crowd out those who are not.
constexpr std::size_t kMaxStrangers = 64;
constexpr double kDrainSeconds = 3;

ServerInfo describe(const Setup& setup, const std::string& confinement_gap) {
  ServerInfo info{.version = kVersion,
                  .protocol = kProtocol,
                  .features = {"exec", "namespace", "native", "docker", "live_output", "stdin_open",
                               "artifacts", "sandboxes", "files", "images"},
                  .cgroup = setup.host.cgroup};
  for (const std::string& gap :
       {setup.host.cpus_gap, setup.host.memory_gap, setup.host.pids_gap, setup.store_gap, confinement_gap}) {
    if (!gap.empty() && std::ranges::count(info.warnings, gap) == 0) info.warnings.push_back(gap);
  }
  return info;
}

}  // namespace

Server::Server(const Setup& setup, const std::string& confinement_gap, base::Fd launcher, base::Fd broker,
               base::Fd artifacts)
    : services_{.policy = policy::built_in_policy(setup.owner, setup.docker_root),
                .gaps = {setup.host.cpus_gap, setup.host.memory_gap, setup.host.pids_gap,
                         setup.account ? "" : "user needs a daemon that was started as root"},
                .info = describe(setup, confinement_gap),
                .deny_writes = setup.host.filters.without_writes,
                .helpers{.launcher{std::move(launcher), [this] { shut_down(); }},
                         .broker{std::move(broker), [this] { shut_down(); }},
                         .privileged = setup.account.has_value()},
                .artifacts{std::move(artifacts), setup.bounds, setup.store_gap},
                .queue = Queue(setup.bounds)} {}

void Server::listen(base::Fd listener) {
  listener_ = loop::Watch(std::move(listener));
  accept();
}

void Server::serve_only(base::Fd connection) { add(std::move(connection)); }

void Server::accept() {
  base::Fd connection(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!connection && errno != EAGAIN) {
    return timer_.at(loop::after(0.1), [this] { accept(); });  // Out of descriptors, most likely.
  }
  if (connection && sessions_.size() < kMaxConnections + kMaxStrangers) add(std::move(connection));
  listener_.when(loop::Event::kReadable, [this] { accept(); });
}

void Server::add(base::Fd connection) {
  const std::uint64_t number = ++services_.helpers.last_ticket;
  const auto session = std::make_shared<Session>(services_, std::move(connection), [this, number] {
    sessions_.erase(number);
    strangers_.erase(number);
    stop_if_done();
  });
  sessions_[number] = session;
  services_.helpers.launcher.ask(
      {number, launcher::Identify{}}, session->socket(),
      [this, number](const launcher::Reply& reply, const auto&) { on_identified(number, reply); });
}

void Server::on_identified(std::uint64_t number, const launcher::Reply& reply) {
  const auto found = sessions_.find(number);
  if (found == sessions_.end()) return;
  Session& session = *found->second;
  if (const auto* refused = std::get_if<launcher::Refused>(&reply.body)) {
    session.turn_away(refusal(refused->cause, refused->message));
  } else {
    const auto& identity = std::get<launcher::Identity>(reply.body);
    const policy::Caller caller{identity.uid, identity.gid, identity.pid};
    if (!services_.policy.admits(caller)) {
      session.turn_away(
          {ErrorCode::kPolicyDenied, fmt::format("the policy does not admit uid {}", caller.uid)});
    } else if (sessions_.size() - strangers_.size() > kMaxConnections) {
      session.turn_away({ErrorCode::kBusy, fmt::format("the daemon has {} connections", kMaxConnections)});
    } else {
      return session.admit(caller);
    }
  }
  strangers_.insert(number);
  if (strangers_.size() > kMaxStrangers) session.on_hang_up();
}

void Server::shut_down() {
  if (std::exchange(stopping_, true)) return;
  listener_.close();
  timer_.at(loop::after(kDrainSeconds), loop::stop);
  for (const auto& [number, session] : sessions_) session->shut_down();
  stop_if_done();
}

void Server::stop_if_done() {
  if (!listener_ && sessions_.empty()) loop::stop();
}

}  // namespace pinfold::supervisor
