// Interpreters that last between calls, in one lasting sandbox.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "policy/plan.hpp"
#include "supervisor/codeact/channel.hpp"
#include "supervisor/sandboxes/init_link.hpp"

namespace pinfold::supervisor {

class Context {
 public:
  /// The sole use of a context, for one call.
  class Use {
   public:
    /// `on_change` is called when it may be this call's turn, and then whenever its reaper says something.
    Use(std::shared_ptr<Context> context, loop::Callback on_change);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();
    [[nodiscard]] bool first() const { return context_->users_.front() == this; }
    Context* operator->() const { return context_.get(); }

   private:
    friend class Context;
    std::shared_ptr<Context> context_;
    loop::Callback on_change_;
  };

  [[nodiscard]] bool alive() const { return reaper && reaper->state().started && !reaper->state().settled(); }
  [[nodiscard]] bool in_use() const { return !users_.empty(); }
  /// Throws unless a call with this plan would have started it as it is.
  void check_fits(const policy::Plan& plan) const;
  void begin(base::Fd reapers_channel, const policy::Plan& plan, std::uint64_t life);
  /// Its reaper then ends it, if it has not ended.
  void forget();

  std::optional<InitLink> reaper;
  std::optional<CodeChannel> channel;
  /// Its stdout and stderr, between calls. What it writes then comes with the next call.
  std::array<base::Fd, 2> outputs;
  /// The sandbox's life that it began in.
  std::uint64_t generation = 0;

 private:
  std::list<Use*> users_;
  Json settings_;
};

class Contexts {
 public:
  /// Each handle has its own, as a borrower must not run code with its lender's rights. Throws BUSY.
  std::shared_ptr<Context> find_or_add(const std::string& handle, Language language, const std::string& name);
  [[nodiscard]] std::size_t count_alive() const;
  void forget_all_of(const std::string& handle);

 private:
  std::map<std::tuple<std::string, Language, std::string>, std::shared_ptr<Context>> contexts_;
};

}  // namespace pinfold::supervisor
