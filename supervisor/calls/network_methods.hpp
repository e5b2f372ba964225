// The methods on a sandbox's network, and the question about a host that is not on its list.
#pragma once

#include "supervisor/calls/admission.hpp"

namespace pinfold::supervisor {

class NetworkMethods {
 public:
  /// It sets `helpers.ask_about_host`.
  NetworkMethods(Admission& admission, Approvals& approvals, Registry& registry, Helpers& helpers,
                 Queue& queue, Log& log, const policy::Shared& policy);
  NetworkMethods(const NetworkMethods&) = delete;
  NetworkMethods& operator=(const NetworkMethods&) = delete;
  ~NetworkMethods() = default;

  loop::Task<Json> change(Call& call, protocol::SandboxNetworkParams params);
  loop::Task<Json> open_port(Call& call, protocol::PortOpenParams params);

 private:
  [[nodiscard]] std::shared_ptr<Sandbox> owned(const Call& call, const std::string& id,
                                               std::string_view deed) const;
  loop::Task<void> ask_about_host(std::weak_ptr<Sandbox> sandbox, Json about, loop::Cancellation& cancel);

  Admission& admission_;
  Approvals& approvals_;
  Registry& registry_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
};

}  // namespace pinfold::supervisor
