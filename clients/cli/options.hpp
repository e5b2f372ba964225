// The options that several subcommands share.
#pragma once

#include "clients/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

void add_client_options(Command app, ClientOptions& where);
/// Rules out a private daemon, for commands about things that would end with it.
ClientOptions running_daemon(ClientOptions where);
void add_yes_flag(Command app, bool& yes);

/// What a new sandbox is to go without.
struct Sharing {
  bool no_workspace = false;
  bool no_caller_tools = false;
};

void add_sharing_flags(Command app, Sharing& sharing);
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

/// Gives a new sandbox the caller's tools, and the current folder unless one was named. Throws if that would
/// share a home by accident.
template <class Request>
void choose_shared(Request& request, const Sharing& sharing);

}  // namespace pinfold::cli
