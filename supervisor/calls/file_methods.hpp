// The methods that move files into and out of a lasting sandbox.
#pragma once

#include "supervisor/rpc/methods.hpp"

namespace pinfold::supervisor {

void file_read(Session& session, Call call);
void file_write(Session& session, Call call);
void artifact_publish(Session& session, Call call);

}  // namespace pinfold::supervisor
