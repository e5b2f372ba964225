// The proxy's share of the policy, and its start at the first request for it. So a daemon that serves no
// allow-list has no process with a network, and pays nothing.
#pragma once

#include <memory>

#include "isolation/proxy/messages.hpp"
#include "monitor/helper.hpp"
#include "policy/policy.hpp"

namespace pinfold::monitor {

/// Reads the routes' files. Throws if one cannot be used, or anyone but the daemon's user could read a
/// secret.
proxy::Grants proxy_grants_of(const policy::Policy& policy);

class ProxyHost {
 public:
  /// Returns the supervisor's end of the channel.
  base::Fd prepare(proxy::Setup setup);
  void use(proxy::Grants grants);

  /// Readable when there is something for `tend` to see to.
  [[nodiscard]] int watched() const { return helper_ ? helper_->pidfd() : channel_.get(); }
  /// False if it has ended, or the supervisor has.
  bool tend();
  bool stop() { return !helper_ || helper_->stop(); }

 private:
  void send_grants() const;

  proxy::Setup setup_;
  proxy::Grants grants_;
  base::Fd channel_;
  std::unique_ptr<Helper> helper_;
};

}  // namespace pinfold::monitor
