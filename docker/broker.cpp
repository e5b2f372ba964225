#include "docker/broker.hpp"

#include <thread>

#include "base/codec.hpp"
#include "docker/container.hpp"
#include "isolation/grants.hpp"

namespace pinfold::docker {

using base::Cause;
using base::Failure;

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
    if (std::holds_alternative<launcher::Release>(request.body)) {
      if (!containers_.contains(ticket)) return reply({ticket, launcher::Released{}});
      containers_[ticket] = true;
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
    containers_[ticket] = false;
  } catch (const std::exception&) {
    reply({request.ticket, base::current_fault()});
  }
}

/// Starts a container, waits until it is released, and removes it.
void Broker::run_container(std::uint64_t ticket, const launcher::Create& request,
                           const launcher::Grant& grant, const base::Caller& caller) {
  {
    Container container(setup_, ticket);
    starting_.acquire();
    try {
      if (released(ticket)) throw Failure(Cause::kHost, "the container is no longer wanted");
      const base::Fd channel = container.start(request, grant, caller);
      reply({ticket, launcher::Created{}}, {channel.get()});
    } catch (const Json::exception& error) {
      reply({ticket, base::Fault{Cause::kHost,
                                 std::string("the Docker engine could not be understood: ") + error.what()}});
    } catch (const std::exception&) {
      reply({ticket, base::current_fault()});
    }
    starting_.release();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return containers_.at(ticket); });
  }
  const std::scoped_lock lock(mutex_);
  containers_.erase(ticket);
  reply({ticket, launcher::Released{}});
  changed_.notify_all();
}

bool Broker::released(std::uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  return containers_.at(ticket);
}

void Broker::finish() {
  std::unique_lock lock(mutex_);
  for (auto& [ticket, is_released] : containers_) is_released = true;
  changed_.notify_all();
  changed_.wait_for(lock, std::chrono::seconds(4), [this] { return containers_.empty(); });
}

void Broker::reply(const launcher::Reply& message, const std::vector<int>& fds) const {
  base::send_packet(supervisor_.get(), base::encode(message), fds);
}

}  // namespace pinfold::docker
