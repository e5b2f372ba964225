// pinfold-mcp: what `pinfold mcp` becomes. However it ends, its connection closes, and the daemon then ends
// its commands and its sandbox.

#include "base/units.hpp"
#include "clients/cli/options.hpp"
#include "clients/mcp/server.hpp"

namespace pinfold::mcp {
namespace {

constexpr const char* kExamples = R"(In an MCP host's settings:
  {"mcpServers": {"pinfold": {"command": "pinfold", "args": ["mcp", "--workspace", "/path/to/project"]}}})";

}  // namespace
}  // namespace pinfold::mcp

// NOLINTNEXTLINE(bugprone-exception-escape): only run_program calls the lambdas, and it catches.
int main(int argc, char** argv) {
  using namespace pinfold;
  ClientOptions where;
  SandboxRequest request{.shell = "auto"};
  cli::Sharing sharing;
  bool yes = false;
  const auto serve = [&] {
    cli::choose_shared(request, sharing);
    request.labels.emplace("client", "mcp");
    mcp::Session session(where, request, yes);
    mcp::serve_on_stdio(session);
    return 0;
  };
  return cli::run_program({argv + 1, argv + argc}, [&](cli::Command root) {
    cli::Command app =
        root.add("mcp", "Serve a sandbox over this folder to an MCP host, on stdio", serve, mcp::kExamples);
    cli::add_client_options(app, where);
    cli::add_process_options(app, request);
    app.value("--timeout", "TIME", "The most that one command gets", request.command_timeout_seconds,
              base::parse_seconds);
    app.value("--shell", "PROGRAM", "Runs commands' text [bash where the sandbox has it]", request.shell,
              cli::as_is);
    cli::add_sharing_flags(app, sharing);
    app.flag("-y,--yes", "Confirm whatever the policy asks the caller about", yes);
    return nullptr;
  });
}
