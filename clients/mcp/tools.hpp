// What a model can do in the sandbox.
#pragma once

#include "clients/mcp/protocol.hpp"
#include "clients/mcp/workbench.hpp"

namespace pinfold::mcp {

Json list_tools();
/// Whatever goes wrong but for an unknown tool is a result with `isError`, for the model to read.
Json call_tool(Workbench& bench, const Request& request, Cancellation& cancellation);

}  // namespace pinfold::mcp
