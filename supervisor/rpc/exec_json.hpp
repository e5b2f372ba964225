// The JSON forms of the public structs.
#pragma once

#include "pinfold/codeact.hpp"
#include "pinfold/request.hpp"
#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/rpc/params.hpp"

namespace pinfold::supervisor {

struct ExecParams {
  ExecRequest request;
  bool live_output = false;
  bool detach = false;
};

ExecParams read_exec_params(Json object);
TtySize read_tty_size(Params& params);
SandboxRequest read_sandbox_params(Json object);
CodeActRequest read_codeact_params(Json object);
Json codeact_json(const CodeActResult& result);
Json tool_names(const std::vector<Tool>& tools);
Json permit_names(const std::vector<Permit>& permits);

/// The parameters of `approval.request`, less the ids.
Json approval_json(const policy::Plan& plan);
Json enforced_json(const Enforced& enforced);
Json sandbox_json(const SandboxInfo& info);
Json result_json(ExecResult result);
Json artifact_json(const Artifact& artifact);

}  // namespace pinfold::supervisor
