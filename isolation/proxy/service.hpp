// The sandboxes that are served, and the bounds on their connections.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/channel.hpp"
#include "isolation/proxy/gate.hpp"

namespace pinfold::proxy {

/// It must outlive its threads, and so is never destroyed.
class Service {
 public:
  explicit Service(Setup setup) : setup_(std::move(setup)) {}

  /// These apply to each connection from now on, in old sandboxes too.
  void use(Grants grants);
  /// Starts a thread for the sandbox, or declines on its channel.
  void answer(base::Packet packet);

 private:
  struct Sandbox;

  /// One that allows nothing, if the caller has none.
  std::shared_ptr<const Grant> grant_for(const std::string& profile, const base::Caller& caller);
  void listen(const std::shared_ptr<Sandbox>& sandbox);
  /// Carries out the supervisor's next order. False if that is to finish.
  bool take_order(Sandbox& sandbox);
  /// False if there is no room for it now.
  bool accept(const std::shared_ptr<Sandbox>& sandbox, int listener);
  /// Counts a connection in or out. False if it may not come in.
  bool count(uid_t caller, bool in);

  Setup setup_;
  std::mutex mutex_;
  std::shared_ptr<const Grants> grants_ = std::make_shared<Grants>();
  std::map<uid_t, std::size_t> by_caller_;
  std::size_t connections_ = 0;
  /// Each sandbox holds a copy, and so is counted.
  std::shared_ptr<void> served_ = std::make_shared<char>();
};

}  // namespace pinfold::proxy
