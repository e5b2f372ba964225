// The supervisor's end of the log. It can only append, to a file that the monitor opens for it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "audit/writer.hpp"
#include "policy/policy.hpp"
#include "policy/redactor.hpp"
#include "supervisor/loop/loop.hpp"
#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

class Log {
 public:
  using Members = std::function<Json()>;

  /// `gap`, if not empty, is why there is no log.
  Log(base::Fd monitor, base::Fd lock, std::string daemon, std::string gap);

  void use(const policy::Audit& settings);
  [[nodiscard]] const policy::Redactor& redactor() const { return redactor_; }

  /// For what must not happen unrecorded. Throws COMMAND_UNAVAILABLE if it cannot be written.
  void require(std::string_view type, std::string_view id, const Members& members);
  /// For what has happened, or must happen anyway. If it cannot be written now, it is held until it can, and
  /// the cause is returned.
  std::optional<std::string> note(std::string_view type, std::string_view id, const Members& members);

  /// Writes the records that are held. False if it still cannot.
  bool catch_up();
  /// Before the process exits.
  void finish();

 private:
  struct Held {
    std::string type;
    std::string id;
    std::string members;
  };

  [[nodiscard]] std::string text_of(Json members) const;
  void write(std::string_view type, std::string_view id, std::string_view members);
  bool try_append(std::string_view type, std::string_view id, std::string_view members);
  void write_held();
  void retry_later();
  void reopen();
  void sync_soon();
  void tell_monitor(bool all_closed_for_good);

  base::Fd monitor_;
  audit::Writer writer_;
  std::string gap_;
  policy::Redactor redactor_;
  bool sync_each_ = false;
  /// The first record of each call that is owed another.
  std::map<std::string, std::uint64_t, std::less<>> open_;
  std::deque<Held> held_;
  std::size_t held_bytes_ = 0;
  std::uint64_t dropped_ = 0;
  loop::Timer retry_;
  loop::Timer sync_;
  bool sync_pending_ = false;
};

}  // namespace pinfold::supervisor
