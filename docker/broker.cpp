#include "docker/broker.hpp"

#include <thread>

#include "base/codec.hpp"
#include "docker/container.hpp"
#include "isolation/grants.hpp"

namespace pinfold::docker {

using base::Cause;
using base::Failure;

namespace {

/// The supervisor has the engine described just before it asks for a container, and some engines are slow at
/// it.
constexpr std::chrono::seconds kDescriptionLife(5);

/// Describes the exception that is being handled.
base::Fault engine_fault() {
  try {
    throw;
  } catch (const Json::exception& error) {
    return {Cause::kHost, std::string("the Docker engine could not be understood: ") + error.what()};
  } catch (const std::exception&) {
    return base::current_fault();
  }
}

}  // namespace

void try_to_remove_leftovers(const Setup& setup) noexcept {
  try {
    remove_leftovers(setup);
  } catch (const std::exception&) {
    return;  // A request that needs the engine will say what is wrong with it.
  }
}

Broker::Broker(Setup setup, base::Fd supervisor)
    : setup_(std::move(setup)), supervisor_(std::move(supervisor)) {}

void Broker::answer(base::Packet packet) {
  launcher::Request request;
  try {
    request = base::decode<launcher::Request>(packet.bytes);
    const std::uint64_t ticket = request.ticket;
    const std::scoped_lock lock(mutex_);
    if (std::holds_alternative<launcher::DescribeEngine>(request.body)) {
      if (reporting_) throw Failure(Cause::kBusy, "the engine is being described already");
      std::thread(&Broker::report_engine, this, ticket).detach();
      reporting_ = true;
      return;
    }
    if (const auto* release = std::get_if<launcher::Release>(&request.body)) {
      if (!containers_.contains(ticket)) return reply({ticket, launcher::Released{}});
      containers_[ticket] = *release;
      return changed_.notify_all();
    }
    const auto* create = std::get_if<launcher::Create>(&request.body);
    if (create == nullptr || create->kind != launcher::Kind::kDocker || create->guard ||
        packet.fds.size() != 1 || containers_.contains(ticket)) {
      throw Failure(Cause::kInvalid, "malformed request");
    }
    const base::Caller caller =
        base::caller_of(packet.fds[0].get(), setup_.shared.socket_path, setup_.shared.supervisor_uid);
    const launcher::Grant& grant = launcher::find_grant(grants, caller, *create);
    if (containers_.size() >= launcher::kSandboxBlocks)
      throw Failure(Cause::kBusy, "too many containers exist");
    if (!std::exchange(swept_, true)) std::thread([this] { try_to_remove_leftovers(setup_); }).detach();
    std::thread(&Broker::run_container, this, ticket, *create, grant, caller).detach();
    containers_[ticket] = std::nullopt;
  } catch (const std::exception&) {
    reply({request.ticket, base::current_fault()});
  }
}

EngineInfo Broker::engine_info(std::chrono::seconds most_age) {
  const auto now = std::chrono::steady_clock::now();
  if (const std::scoped_lock lock(mutex_); engine_info_ && now < described_at_ + most_age)
    return *engine_info_;
  EngineInfo info = describe(Engine(setup_.settings));
  const std::scoped_lock lock(mutex_);
  engine_info_ = info;
  described_at_ = std::chrono::steady_clock::now();
  return info;
}

void Broker::report_engine(std::uint64_t ticket) {
  launcher::Reply report{ticket, {}};
  try {
    report.body = engine_info(std::chrono::seconds(0)).limits;
  } catch (const std::exception&) {
    report.body = engine_fault();
  }
  const std::scoped_lock lock(mutex_);
  reporting_ = false;
  reply(report);
}

/// Starts a container, waits until it is released, and removes it.
void Broker::run_container(std::uint64_t ticket, const launcher::Create& request,
                           const launcher::Grant& grant, const base::Caller& caller) {
  launcher::Released answer;
  {
    Container container(setup_, ticket);
    starting_.acquire();
    try {
      if (released(ticket)) throw Failure(Cause::kHost, "the container is no longer wanted");
      const base::Fd channel = container.start(request, grant, caller, engine_info(kDescriptionLife));
      reply({ticket, launcher::Created{}}, {channel.get()});
    } catch (const std::exception&) {
      reply({ticket, engine_fault()});
    }
    starting_.release();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return containers_.at(ticket).has_value(); });
    const bool init_died = containers_.at(ticket).value_or(launcher::Release{}).init_died;
    lock.unlock();
    if (init_died) answer.wait_status = container.await_wait_status();
  }
  const std::scoped_lock lock(mutex_);
  containers_.erase(ticket);
  reply({ticket, answer});
  changed_.notify_all();
}

bool Broker::released(std::uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  return containers_.at(ticket).has_value();
}

void Broker::finish() {
  std::unique_lock lock(mutex_);
  for (auto& [ticket, release] : containers_) release = launcher::Release{};
  changed_.notify_all();
  changed_.wait_for(lock, std::chrono::seconds(4), [this] { return containers_.empty(); });
}

void Broker::reply(const launcher::Reply& message, const std::vector<int>& fds) const {
  base::send_packet(supervisor_.get(), base::encode(message), fds);
}

}  // namespace pinfold::docker
