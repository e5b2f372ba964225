// The supervisor's end of the log. It can only append, to a file that the monitor opens for it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "policy/policy.hpp"
#include "policy/redactor.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/loop/workers.hpp"

namespace pinfold::supervisor {

class Log {
 public:
  /// Makes a record's members. It is called on a worker if the effort is heavy.
  using Members = std::function<Json()>;

  Log() = default;
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  virtual ~Log() = default;

  /// For what must not happen unrecorded. Throws COMMAND_UNAVAILABLE if it cannot be written.
  loop::Task<void> require(std::string_view type, std::string id, Members members, loop::Effort effort = {});
  /// For what has happened, but may be told only once it is recorded. If the record cannot be written now, it
  /// is held until it can, and the cause is returned.
  loop::Task<std::optional<std::string>> conclude(std::string_view type, std::string id, Members members,
                                                  loop::Effort effort = {});
  /// For what must happen anyway. It is held too, and nobody waits for it while the log is known to fail.
  loop::Task<void> record(std::string_view type, std::string id, Members members, loop::Effort effort = {});
  /// The same for a short record that nobody waits for at all.
  void note(std::string_view type, std::string id, Json members);

  void use(const policy::Audit& settings);
  /// A worker can keep this across a reload of the policy.
  [[nodiscard]] std::shared_ptr<const policy::Redactor> redactor() const { return redactor_; }

  /// Writes the records that are held. Returns false if it still cannot.
  virtual loop::Task<bool> catch_up() { co_return true; }
  /// Call it before the process exits.
  virtual loop::Task<void> finish() { co_return; }

 protected:
  struct Entry {
    std::string type;
    std::string id;
    /// Redacted, and as they stand in the line.
    std::string members;
    /// If it cannot be written now, it is given up and not held.
    bool required = false;
    /// Somebody needs to know how a real try ends.
    bool decisive = false;
    /// It has been written, or the first try has failed for this reason.
    bool tried = false;
    std::optional<std::string> failure{};
    loop::Signal changed{};
  };

  /// Entries are written in the order of these calls.
  virtual void add(std::shared_ptr<Entry> entry) = 0;

  bool sync_each_ = false;
  /// Without this, not even the members are made.
  bool keeps_records_ = true;

 private:
  loop::Task<std::optional<std::string>> write(std::shared_ptr<Entry> entry, Members members,
                                               loop::Effort effort);

  std::shared_ptr<const policy::Redactor> redactor_ = std::make_shared<policy::Redactor>();
};

/// The real one. `monitor` is the channel on which to ask for the file, and `lock` is the file that all its
/// writers lock.
std::unique_ptr<Log> open_log(base::Fd monitor, base::Fd lock, const std::string& daemon);

}  // namespace pinfold::supervisor
