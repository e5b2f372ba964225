// An MCP host's lines.
#include "base/files.hpp"
#include "clients/mcp/protocol.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_mcp(std::string_view input) {
  mcp::Protocol protocol;
  for (const std::string& line : base::split(input, '\n')) {
    const auto request = protocol.read(line);
    if (!request) continue;
    const auto reply = mcp::Json::parse(
        mcp::Protocol::answer(*request, [](const mcp::Request& asked) { return asked.params; }));
    must(reply.at("id") == request->id && reply.contains("result") != reply.contains("error"));
  }
}

std::vector<std::string> mcp_seeds() {
  return {
      R"({"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}
{"id":"a","method":"tools/call","params":{"name":"t","arguments":{"a":[1]}}})",
      R"({"id":2,"method":"server/discover","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}
{"method":"notifications/cancelled","params":{"requestId":2}})"};
}

}  // namespace

const Target kMcp{"mcp", run_mcp, mcp_seeds};

}  // namespace pinfold::fuzz
