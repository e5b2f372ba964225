// The options that several subcommands share.
#pragma once

#include "client/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

void add_client_options(Command app, ClientOptions& where);
/// For an `ExecRequest` or a `SandboxRequest`.
template <class Request>
void add_sandbox_options(Command app, Request& request);
/// Those, and what to run.
void add_exec_options(Command app, ExecRequest& request);
/// Throws unless exactly one thing to run was given.
void check_program_given(const ExecRequest& request);

}  // namespace pinfold::cli
