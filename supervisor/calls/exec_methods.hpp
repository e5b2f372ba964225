// `exec` and `codeact.run`, and the methods that act on one in flight.
#pragma once

#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

void exec(Session& session, Call call);
void codeact_run(Session& session, Call call);
void exec_stdin(Session& session, Call call);
void exec_resize(Session& session, Call call);
void exec_signal(Session& session, Call call);
void cancel(Session& session, Call call);

}  // namespace pinfold::supervisor
