// What records say. None of these holds a variable's value, stdin or output.
#pragma once

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/rpc/json.hpp"

namespace pinfold::supervisor {

Json caller_json(const policy::Caller& caller);
/// Who, what, where and under which limits.
Json plan_record(const policy::Caller& caller, const policy::Plan& plan);
/// `handle` is what the caller named it by.
Json sandbox_record(const std::string& sandbox, const std::string& handle);
/// Whose a connection is. `kind` is "exec" or "sandbox".
Json origin_record(const policy::Caller& caller, const char* kind, const std::string& id);
Json result_record(const ExecResult& result);
Json refusal_record(const policy::Caller& caller, const policy::Policy& policy, const Error& error,
                    Json asked);
/// What can be said of parameters that may be refused, and so may hold anything.
Json asked_record(const Json& params);

}  // namespace pinfold::supervisor
