// The stdio transport. One thread reads the host's lines, each request gets a worker, and another thread
// reports progress.
#pragma once

#include "clients/mcp/session.hpp"

namespace pinfold::mcp {

/// Serves until stdin ends. If a host leaves while calls are under way, this ends the process: its connection
/// closes, and the daemon then ends its commands and its sandbox.
void serve_on_stdio(Session& session);

}  // namespace pinfold::mcp
