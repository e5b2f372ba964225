// The options that several subcommands share.
#pragma once

#include "clients/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

void add_client_options(Command app, ClientOptions& where);
/// Rules out a private daemon, for commands about things that would end with it.
ClientOptions running_daemon(ClientOptions where);
void add_yes_flag(Command app, bool& yes);
void add_no_workspace_flag(Command app, bool& none);
/// Adds the options that describe a sandbox, to an `ExecRequest` or a `SandboxRequest`.
template <class Request>
void add_sandbox_options(Command app, Request& request);
/// Adds the sandbox's options, and the user, folder and variables that a process gets.
template <class Request>
void add_process_options(Command app, Request& request);
/// Adds the process's options, and those that say what to run.
void add_exec_options(Command app, ExecRequest& request);
/// Throws unless something to run was given.
void check_program_given(const ExecRequest& request);

/// Chooses the current folder, unless one was named or `none` is wanted. Throws if that would share a home by
/// accident.
void choose_workspace(std::optional<std::string>& workspace, bool none);

}  // namespace pinfold::cli
