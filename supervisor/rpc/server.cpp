#include "supervisor/rpc/server.hpp"

#include <malloc.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <utility>

#include <fmt/format.h>

#include "audit/record.hpp"
#include "base/shares.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxConnections = 1024;
/// Callers who are refused get a reason, but cannot crowd out those who are not.
constexpr std::size_t kMaxStrangers = 64;
/// Anyone can connect, and must not be able to fill the disk by it.
constexpr std::size_t kStrangerRecordsAMinute = 60;
constexpr std::size_t kLineBudgetBytes = 192 << 20;
/// Fewer calls free too little to be worth the page faults that the next one would take.
constexpr std::uint64_t kBurstOfCalls = 256;
constexpr double kQuietSeconds = 0.5;

}  // namespace

Server::Server(const Methods& methods, Helpers& helpers, Queue& queue, Registry& registry, Log& log,
               Refusals& refusals, const policy::Shared& policy, const loop::Cancellation& stopping)
    : methods_(methods),
      helpers_(helpers),
      queue_(queue),
      registry_(registry),
      log_(log),
      refusals_(refusals),
      policy_(policy),
      stopping_(stopping),
      on_stopping_(stopping.changed.subscribe([this] {
        listener_.close();
        record_unrecorded_strangers();
        changed_.notify();
      })),
      line_budget_(kLineBudgetBytes) {}

void Server::listen(base::Fd listener) {
  listener_ = loop::Watch(std::move(listener));
  accept();
}

void Server::accept() {
  if (!listener_) return;
  base::Fd connection(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
  // The daemon is most likely out of descriptors.
  if (!connection && errno != EAGAIN) return retry_.at(loop::after(0.1), [this] { accept(); });
  if (connection && connections_ < kMaxConnections + kMaxStrangers) add(std::move(connection));
  listener_.when(loop::Event::kReadable, [this] { accept(); });
}

void Server::add(base::Fd connection) {
  ++connections_;
  loop::spawn(serve(std::move(connection)));
}

loop::Task<void> Server::await_end() {
  co_await loop::until(changed_, [this] { return !listener_ && connections_ == 0; });
}

loop::Task<void> Server::serve(base::Fd connection) {
  Session session(std::move(connection), methods_, refusals_, queue_, stopping_, [this] { count_call(); });
  const std::optional<launcher::Reply> reply = co_await identify(session);
  const policy::Caller* const caller = reply ? std::get_if<launcher::Identity>(&reply->body) : nullptr;
  std::optional<Error> objection;
  if (reply) objection = caller != nullptr ? objection_to(*caller) : refusal(fault_in(*reply));
  if (objection) {
    record_stranger(*objection, caller);
    if (++strangers_ <= kMaxStrangers) co_await session.turn_away(*objection);
    --strangers_;
  } else if (caller != nullptr) {
    ++admitted_[caller->uid];
    co_await session.serve(*caller, line_budget_);
    --admitted_[caller->uid];
  }
  for (const std::string& sandbox : session.tied) {
    if (const auto closing = registry_.close_if_open(sandbox))
      closing->record_event("sandbox.close", "its connection was closed");
  }
  --connections_;
  changed_.notify();
}

loop::Task<std::optional<launcher::Reply>> Server::identify(Session& session) {
  std::optional<launcher::Reply> reply;
  loop::Signal answered;
  const loop::Subscription asking =
      helpers_.launcher.ask({++helpers_.last_ticket, launcher::Identify{}}, session.connection(),
                            [&](const launcher::Reply& given, const auto&) {
                              reply = given;
                              answered.notify();
                            });
  co_await session.gone.wait(answered, [&reply] { return reply.has_value(); });
  co_return reply;
}

std::optional<Error> Server::objection_to(const policy::Caller& caller) {
  if (!policy_->admits(caller))
    return Error(ErrorCode::kPolicyDenied, fmt::format("the policy does not admit uid {}", caller.uid));
  if (base::has_share(admitted_[caller.uid], connections_ - strangers_ - 1, kMaxConnections))
    return std::nullopt;
  return Error(
      ErrorCode::kBusy,
      fmt::format("the daemon has room for {} connections, and none for another of yours", kMaxConnections));
}

void Server::record_stranger(const Error& reason, const policy::Caller* caller) {
  refusals_.count(reason.code());
  if (strangers_recorded_ == 0) {
    minute_.at(loop::after(60), [this] {
      strangers_recorded_ = 0;
      record_unrecorded_strangers();
    });
  }
  if (strangers_recorded_ == kStrangerRecordsAMinute) {
    ++strangers_unrecorded_;
    return;
  }
  ++strangers_recorded_;
  log_.note(audit::kRefusal, random_id(),
            {{"method", "connect"},
             {"caller", caller != nullptr ? caller_json(*caller) : Json()},
             {"policy", policy_->hash},
             {"error_code", name_of(reason.code())},
             {"message", reason.what()}});
}

void Server::record_unrecorded_strangers() {
  if (const std::size_t count = std::exchange(strangers_unrecorded_, 0))
    log_.note("log.gap", "", {{"connections", count}});
}

void Server::count_call() {
  if (++calls_since_trim_ == kBurstOfCalls) trim_heap_when_quiet();
}

/// Gives the kernel back what a burst of calls has left free in the heap. Malloc by itself returns only the
/// top.
void Server::trim_heap_when_quiet() {
  trim_.at(loop::after(kQuietSeconds), [this, seen = calls_since_trim_] {
    if (calls_since_trim_ != seen) return trim_heap_when_quiet();
    calls_since_trim_ = 0;
    (void)::malloc_trim(0);  // It tells only whether there was any to return.
  });
}

}  // namespace pinfold::supervisor
