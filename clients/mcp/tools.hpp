// What the server offers a model: tools that act in the sandbox, and artifacts as resources.
#pragma once

#include "clients/mcp/protocol.hpp"
#include "clients/mcp/session.hpp"

namespace pinfold::mcp {

/// The tools for change sets are listed only where the workspace has those, or may have.
Json list_tools(Session& session);
/// Only an unknown tool is a protocol error. Any other failure is a result with `isError`, for the model.
Json call_tool(Session& session, const Request& request, Cancellation& cancellation);
Json list_resources(Session& session, const Request& request);
Json list_resource_templates();
Json read_resource(Session& session, const Json& uri);

}  // namespace pinfold::mcp
