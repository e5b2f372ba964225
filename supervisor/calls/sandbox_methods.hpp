// The methods on lasting sandboxes.
#pragma once

#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

void sandbox_create(Session& session, Call call);
void sandbox_list(Session& session, Call call);
void sandbox_borrow(Session& session, Call call);
void sandbox_tie(Session& session, Call call);
void sandbox_stop(Session& session, Call call);
void sandbox_close(Session& session, Call call);

}  // namespace pinfold::supervisor
