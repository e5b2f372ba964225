// What records say. None of these holds a variable's value, stdin or output. Which fields of a request and of
// a result are recorded is in the protocol's definition.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

Json caller_json(const policy::Caller& caller);
/// `members`, with who asked and under which policy.
Json call_record(const policy::Caller& caller, const policy::Policy& policy, Json members);
/// Who, what, where and under which limits.
Json plan_record(const policy::Caller& caller, const policy::Plan& plan);
/// `handle` is what the caller named the sandbox by.
Json sandbox_record(const std::string& sandbox, const std::string& handle);
Json result_record(const ExecResult& result);

/// Records and counts what is refused.
class Refusals {
 public:
  Refusals(Log& log, const policy::Shared& policy) : log_(log), policy_(policy) {}

  /// `asked` says what was refused.
  loop::Task<void> record(std::string id, const policy::Caller& caller, Error error, Json asked);
  /// For a refusal that is recorded in another way, or not at all.
  void count(ErrorCode code) { ++counts_[code]; }
  [[nodiscard]] const std::map<ErrorCode, std::uint64_t>& counts() const { return counts_; }

 private:
  Log& log_;
  const policy::Shared& policy_;
  std::map<ErrorCode, std::uint64_t> counts_;
};

}  // namespace pinfold::supervisor
