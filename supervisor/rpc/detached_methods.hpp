// Starting a detached command, and reading and waiting for it later.
#pragma once

#include "pinfold/request.hpp"
#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

void start_detached(Session& session, const Call& call, ExecRequest request);
void exec_read(Session& session, Call call);
void exec_wait(Session& session, Call call);

}  // namespace pinfold::supervisor
