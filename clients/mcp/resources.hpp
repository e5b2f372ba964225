// Artifacts as MCP resources.
#pragma once

#include "clients/mcp/workbench.hpp"

namespace pinfold::mcp {

/// As a list or a link has it.
Json resource_for(const Json& artifact);
Json list_resources(Workbench& bench);
Json read_resource(Workbench& bench, const Json& uri);

}  // namespace pinfold::mcp
