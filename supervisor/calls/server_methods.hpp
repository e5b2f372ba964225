// The methods about the daemon itself.
#pragma once

#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

void server_info(Session& session, Call call);
void server_status(Session& session, Call call);
void server_kill(Session& session, Call call);
void server_metrics(Session& session, Call call);

}  // namespace pinfold::supervisor
