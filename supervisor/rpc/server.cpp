#include "supervisor/rpc/server.hpp"

#include <sys/socket.h>

#include <algorithm>

#include <fmt/format.h>

#include "base/shares.hpp"
#include "pinfold/version.hpp"
#include "supervisor/store/records.hpp"
#include "supervisor/loop/errors.hpp"
#include "supervisor/store/ids.hpp"
#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxConnections = 1024;
/// Callers who are refused get a reason, but cannot crowd out those who are not.
constexpr std::size_t kMaxStrangers = 64;
/// Anyone can connect, and must not be able to fill the disk by it.
constexpr std::size_t kStrangerRecordsAMinute = 60;
constexpr double kDrainSeconds = 3;

ServerInfo describe(const Setup& setup, const std::string& confinement_gap) {
  ServerInfo info{
      .version = kVersion,
      .protocol = kProtocol,
      .features = {"exec",      "namespace", "native",  "docker", "live_output", "stdin_open", "artifacts",
                   "sandboxes", "files",     "images",  "policy", "approvals",   "audit",      "code",
                   "tools",     "contexts",  "codeact", "stock",  "status",      "metrics",    "allow",
                   "tty",       "detach",    "tie",     "shell",  "permit",      "more"},
      .cgroup = setup.host.cgroup};
  for (const std::string& gap :
       {setup.host.cpus_gap, setup.host.memory_gap, setup.host.pids_gap, setup.state_gap, confinement_gap}) {
    if (!gap.empty() && std::ranges::count(info.warnings, gap) == 0) info.warnings.push_back(gap);
  }
  return info;
}

/// A connection through the proxy gets its last record, with its byte counts, when its sandbox closes. So
/// does what a service left in its workspace.
loop::Task<void> stop_once_recorded(const Registry& sandboxes) {
  std::vector<std::shared_ptr<Lasting>> unfinished;
  for (const Handle* handle : sandboxes.all()) {
    if (handle->sandbox->egress() != nullptr || handle->sandbox->safeguards()->needs_check())
      unfinished.push_back(handle->sandbox);
  }
  for (const auto& sandbox : unfinished) sandbox->begin_close();
  for (const auto& sandbox : unfinished) co_await sandbox->await_stop(false);
  loop::stop();
}

}  // namespace

Server::Server(const Setup& setup, const std::string& confinement_gap, Log& log, base::Fd launcher,
               base::Fd broker, base::Fd proxy, base::Fd artifacts)
    : services_{.gaps = {setup.host.cpus_gap, setup.host.memory_gap, setup.host.pids_gap,
                         setup.account ? "" : "user needs a daemon that was started as root"},
                .info = describe(setup, confinement_gap),
                .bounds = setup.bounds,
                .deny_writes = setup.host.filters.without_writes,
                .log = log,
                .helpers{.log = log,
                         .launcher{std::move(launcher), [this] { shut_down(); }},
                         .broker{std::move(broker), [this] { shut_down(); }},
                         .proxy = loop::Watch(std::move(proxy)),
                         .privileged = setup.account.has_value()},
                .artifacts{std::move(artifacts), setup.bounds, setup.state_gap},
                .queue = Queue(setup.bounds),
                .stock{services_.helpers, setup.bounds}} {}

void Server::use(policy::Shared policy) {
  services_.log.use(policy->audit);
  services_.info.policy = policy->hash;
  services_.stock.reset(policy);
  services_.policy = std::move(policy);
}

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
    admitted_.erase(number);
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
  if (const auto* refused = std::get_if<base::Fault>(&reply.body)) {
    turn_away(session, refusal(refused->cause, refused->message), nullptr);
  } else if (const auto& caller = std::get<launcher::Identity>(reply.body);
             !services_.policy->admits(caller)) {
    turn_away(session,
              {ErrorCode::kPolicyDenied, fmt::format("the policy does not admit uid {}", caller.uid)},
              &caller);
  } else if (!base::has_share(connections_of(caller.uid), sessions_.size() - strangers_.size() - 1,
                              kMaxConnections)) {
    turn_away(session,
              {ErrorCode::kBusy,
               fmt::format("the daemon has room for {} connections, and none for another of yours",
                           kMaxConnections)},
              &caller);
  } else {
    admitted_[number] = caller.uid;
    return session.admit(caller);
  }
  strangers_.insert(number);
  if (strangers_.size() > kMaxStrangers) session.on_hang_up();
}

std::size_t Server::connections_of(std::uint32_t uid) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(admitted_, [uid](const auto& entry) { return entry.second == uid; }));
}

void Server::turn_away(Session& session, const Error& reason, const policy::Caller* caller) {
  ++services_.tally.refusals[reason.code()];
  if (strangers_recorded_ == 0) {
    minute_.at(loop::after(60), [this] {
      strangers_recorded_ = 0;
      note_unrecorded_strangers();
    });
  }
  if (strangers_recorded_ == kStrangerRecordsAMinute) {
    ++strangers_unrecorded_;
  } else {
    ++strangers_recorded_;
    services_.log.note(audit::kRefusal, random_id(), [&] {
      return Json{{"method", "connect"},
                  {"caller", caller != nullptr ? caller_json(*caller) : Json()},
                  {"policy", services_.policy->hash},
                  {"error_code", name_of(reason.code())},
                  {"message", reason.what()}};
    });
  }
  session.turn_away(reason);
}

void Server::note_unrecorded_strangers() {
  if (const std::size_t count = std::exchange(strangers_unrecorded_, 0))
    services_.log.note("log.gap", "", [count] { return Json{{"connections", count}}; });
}

void Server::shut_down() {
  if (std::exchange(stopping_, true)) return;
  listener_.close();
  services_.stock.reset(nullptr);
  note_unrecorded_strangers();
  timer_.at(loop::after(kDrainSeconds), loop::stop);
  for (const auto& [number, session] : sessions_) session->shut_down();
  stop_if_done();
}

void Server::stop_if_done() {
  if (listener_ || (!stopping_ && !sessions_.empty())) return;
  if (services_.detached.end_all([this] { stop_if_done(); }) && sessions_.empty())
    loop::spawn(stop_once_recorded(services_.sandboxes));
}

}  // namespace pinfold::supervisor
