// The supervisor's end of its channel to a pinfold-changes. That helper reads what commands wrote, so it is
// believed no further than init is.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "isolation/changes_messages.hpp"
#include "pinfold/error.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/helper_link.hpp"

namespace pinfold::supervisor {

class ChangesLink {
 public:
  ChangesLink(base::Fd channel, std::uint32_t owner) : channel_(std::move(channel)), owner_(owner) {}

  /// Starts a helper with no sandbox, for whoever is at the other end of `connection`. Only with a `place`
  /// can it apply and undo. It ends with its link.
  static loop::Task<std::shared_ptr<ChangesLink>> open(Helpers& helpers, std::uint32_t owner, int connection,
                                                       std::optional<launcher::Create> place);

  /// Throws what the helper reports, a conflict too. Requests must not overlap. The wait cannot be cancelled,
  /// as the helper would go on all the same, but it is bounded.
  template <class Answer>
  loop::Task<Answer> ask(changes::Request request) {
    changes::Reply reply = co_await exchange(std::move(request));
    if (!std::holds_alternative<Answer>(reply)) lose("gave the wrong kind of answer");
    co_return std::get<Answer>(std::move(reply));
  }

  /// After a failure: the helper may have got the request, but has not said that it refused it.
  [[nodiscard]] bool may_have_acted() const { return may_have_acted_; }

 private:
  loop::Task<changes::Reply> exchange(changes::Request request);
  /// The file that holds the next reply.
  loop::Task<base::Fd> receive();
  /// Each later request fails in the same way.
  [[noreturn]] void lose(const char* what_it_did);
  [[noreturn]] void lose(const Error& error);

  loop::Watch channel_;
  std::uint32_t owner_;
  std::optional<Error> lost_;
  bool may_have_acted_ = false;
};

}  // namespace pinfold::supervisor
