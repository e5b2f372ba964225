// What the log, an approver and the pool see of a request. Each is a walk over the definition's fields, so a
// new field cannot be forgotten in one of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "pinfold/request.hpp"
#include "pinfold/result.hpp"

namespace pinfold::protocol {

using Json = nlohmann::json;

/// These two leave out the fields that are `logged_apart`: `network`, `limits`, `sandbox` and `result`.
Json for_log(const ExecRequest& request);
Json for_log(const ExecResult& result);
/// What can be logged of any method's parameters before they are checked. A value of the wrong shape is left
/// out.
Json for_refusal(const Json& params);
/// Whether the policy's patterns are applied to the text under this key of a record.
bool is_redacted(std::string_view record_key);

/// Every field that an approver sees, null if it is unset. `env` has all the request's values.
Json for_approver(const ExecRequest& request);
/// The reverse, for a client. Tools have only their names, and a permit that is not known here is left out.
ExecRequest read_shown(const Json& shown);

/// What a field shapes: the sandbox, the process (which may serve many calls), or one call.
enum class Scope : std::uint8_t { kSandbox, kProcess, kCall };

/// An object with every field of `scope`, null if it is unset.
Json settings(const ExecRequest& request, Scope scope);
void copy_scope(const ExecRequest& from, ExecRequest& to, Scope scope);
/// These two copy the fields of `Scope::kSandbox`.
void copy_sandbox_fields(const SandboxRequest& from, ExecRequest& to);
void copy_sandbox_fields(const ExecRequest& from, SandboxRequest& to);
/// The wire name of the first field of `scope` that is set. It passes over `permit`, which a command in a
/// lasting sandbox may repeat.
std::optional<std::string_view> first_given(const ExecRequest& request, Scope scope);

}  // namespace pinfold::protocol
