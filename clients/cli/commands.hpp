// The subcommands, with their options parsed. Each returns the exit code, or throws.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "clients/cli/forward.hpp"
#include "clients/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

struct RunOptions {
  ExecRequest request;
  bool json = false;
  bool yes = false;
  bool no_stdin = false;
  bool detach = false;
  std::vector<PortMapping> ports{};
};

int run(const ClientOptions& where, RunOptions options);
int run_detached(const ClientOptions& where, RunOptions options);
/// Prints the result as JSON or explains it on stderr, and returns the exit code. `own_signal` is
/// the one that made us cancel the command.
int report(const ExecResult& result, const ClientOptions& where, const RunOptions& options,
           int own_signal = 0);
int doctor(const ClientOptions& where, bool json);
void add_serve_command(Command root);
void add_connect_command(Command root);
void add_tools_command(Command root);
void add_changes_command(Command root);

/// Adds status, kill, metrics, sandbox, snapshot, detached, artifact and approvals.
void add_management_commands(Command root);
int list_approvals(const ClientOptions& where, bool json);

/// Shows the question on the terminal and reads the answer there. With no terminal, the answer is no.
bool ask_on_terminal(const ApprovalRequest& approval);
/// The callbacks ask on the terminal unless `yes` is set, and say when an approver is being waited for.
ExecCallbacks approval_callbacks(bool yes);

}  // namespace pinfold::cli
