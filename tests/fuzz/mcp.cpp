// An MCP host's lines.
#include "base/files.hpp"
#include "clients/mcp/protocol.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_mcp(std::string_view input) {
  mcp::Protocol protocol;
  for (const std::string& line : base::split(input, '\n')) {
    const mcp::HostLine read = protocol.read(line);
    must(read.batch || read.requests.size() <= 1);
    for (const mcp::Request& request : read.requests) {
      if (const auto progress = mcp::progress_of(request, 1))
        must(mcp::Json::accept(mcp::to_line(*progress)));
      if (!request.needs_reply()) continue;
      const auto reply = mcp::Json::parse(mcp::to_line(
          mcp::Protocol::answer(request, [](const mcp::Request& asked) { return asked.params; })));
      must(request.id.is_null() ? !reply.contains("id") : reply.at("id") == request.id);
      must(reply.contains("result") != reply.contains("error"));
    }
  }
}

std::vector<std::string> mcp_seeds() {
  return {
      R"({"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}
{"id":"a","method":"tools/call","params":{"name":"t","arguments":{"a":[1]}}})",
      R"({"id":2,"method":"server/discover","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}
{"method":"notifications/cancelled","params":{"requestId":2}})",
      R"({"id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}
[{"id":2,"method":"ping","params":{"_meta":{"progressToken":"p"}}},{"method":"notifications/initialized"},7]
[]
{"id":null,"method":"ping"})"};
}

}  // namespace

const Target kMcp{"mcp", run_mcp, mcp_seeds};

}  // namespace pinfold::fuzz
