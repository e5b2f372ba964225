// The parts of `Sandbox` that change what it can reach, and reach into it.
#include "supervisor/sandbox/sandbox.hpp"

namespace pinfold::supervisor {

loop::Task<void> Sandbox::start_egress(const policy::Plan& plan, int connection) {
  auto egress = std::make_shared<Egress>(*this, plan, connection);
  co_await egress->start();
  build_->egress = std::move(egress);
}

loop::Task<void> Sandbox::change_network(std::shared_ptr<const policy::Plan> plan, int connection) {
  if (std::exchange(changing_network_, true))
    throw Error(ErrorCode::kBusy, "another call is changing this sandbox's network");
  const std::shared_ptr<void> at_the_end(nullptr, [this](void*) { changing_network_ = false; });
  const bool is_first_list = egress() == nullptr;
  if (is_first_list && plan->network == Network::kAllow) co_await start_egress(*plan, connection);
  auto changed_request = std::make_shared<SandboxRequest>(*request);
  changed_request->network = plan->network;
  changed_request->allow_hosts = plan->allow_hosts;
  request = std::move(changed_request);
  plan_ = plan;
  if (!is_first_list) co_await egress()->change(*plan);
  co_await write_record();
}

loop::Task<base::Fd> Sandbox::connect_to(std::uint16_t port) {
  const init::Request connect = init::Connect{port};
  Sockets answer = co_await backing().init().ask_for_sockets(connect);
  const auto* const connected = std::get_if<init::Connected>(&answer.event);
  if (build_ && connected != nullptr) explain_closed_ports(connected->refused_tries);
  base::Fd socket = answer.fds.empty() ? base::Fd() : std::move(answer.fds[0]);
  co_return socket;
}

}  // namespace pinfold::supervisor
