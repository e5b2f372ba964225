// The options that several subcommands share.
#pragma once

#include "clients/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

void add_client_options(Command app, ClientOptions& where);
/// For an `ExecRequest` or a `SandboxRequest`.
template <class Request>
void add_sandbox_options(Command app, Request& request);
/// Those, and as whom, where and with which variables.
void add_place_options(Command app, ExecRequest& request);
/// Those, and what to run.
void add_exec_options(Command app, ExecRequest& request);
/// Throws unless something to run was given.
void check_program_given(const ExecRequest& request);

/// The current folder, unless one was named or `none` is wanted. Throws if that would share a home by
/// accident.
void choose_workspace(std::optional<std::string>& workspace, bool none);

}  // namespace pinfold::cli
