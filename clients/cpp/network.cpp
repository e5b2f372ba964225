// The client's calls on a sandbox's network.

#include "clients/cpp/link.hpp"
#include "pinfold/client.hpp"

namespace pinfold {
namespace {

int socket_from(detail::Link& link, detail::Json params) {
  const std::shared_ptr<detail::Call> call = link.start("port.open", std::move(params));
  link.wait(*call);
  if (!call->stream) throw Error(ErrorCode::kInternalError, "the daemon sent no socket for the port");
  return call->stream.release();
}

}  // namespace

SandboxInfo Client::set_network(const std::string& sandbox,
                                const std::optional<std::vector<std::string>>& allow_hosts,
                                ExecCallbacks callbacks) {
  const detail::Json network = allow_hosts ? detail::Json{{"allow", *allow_hosts}} : detail::Json("none");
  return detail::decode(
      link_->call("sandbox.network", {{"sandbox", sandbox}, {"network", network}}, std::move(callbacks)),
      detail::read_sandbox);
}

int Client::open_port(const std::string& sandbox, std::uint16_t port) {
  return socket_from(*link_, {{"sandbox", sandbox}, {"port", port}});
}

int Execution::open_port(std::uint16_t port) {
  return socket_from(*link_, {{"request", request_}, {"port", port}});
}

}  // namespace pinfold
