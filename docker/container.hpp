#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "docker/engine.hpp"
#include "docker/init_watch.hpp"
#include "docker/spec.hpp"

namespace pinfold::docker {

/// The owner of one container, which is removed with it.
class Container {
 public:
  Container(const Setup& setup, std::uint64_t ticket);
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;
  ~Container();

  /// Returns the channel to its init, which has been sent its filter. Never pulls.
  base::Fd start(const launcher::Create& request, const launcher::Grant& grant, const base::Caller& caller,
                 const EngineInfo& info);
  /// For an init that has hung up: how it ended, as `waitpid` says it, if the engine tells.
  std::optional<std::int32_t> await_wait_status();

 private:
  [[nodiscard]] std::string workspace_source(const Spec& spec) const;
  [[nodiscard]] base::Fd listen() const;
  void add_user(const Engine& engine, const Spec& spec) const;

  const Setup& setup_;
  std::uint64_t ticket_;
  /// Ours to choose, so that it can be removed even if the reply to its creation is lost.
  std::string name_;
  std::string socket_;
  bool may_exist_ = false;
  std::optional<InitWatch> watch_;
};

/// Removes the containers of earlier daemons on this state folder that no longer run, and no others.
void remove_leftovers(const Setup& setup);

}  // namespace pinfold::docker
