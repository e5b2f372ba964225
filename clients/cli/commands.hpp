// The subcommands, with their options parsed. Each returns the exit code, or throws.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "clients/cli/parser.hpp"
#include "pinfold/client.hpp"

namespace pinfold::cli {

struct RunOptions {
  ExecRequest request;
  bool json = false;
  bool yes = false;
  bool no_stdin = false;
  bool detach = false;
};

int run(const ClientOptions& where, RunOptions options);
int run_detached(const ClientOptions& where, RunOptions options);
int detached_read(const ClientOptions& where, const std::string& id, ReadOptions options, bool follow);
int detached_write(const ClientOptions& where, const std::string& id, bool eof);
int detached_wait(const ClientOptions& where, const std::string& id, bool json);
void add_serve_command(Command root);
int doctor(const ClientOptions& where);
int show_status(const ClientOptions& where, bool json);
int show_metrics(const ClientOptions& where);
int artifact_list(const ClientOptions& where);
int artifact_read(const ClientOptions& where, const std::string& id);
int artifact_delete(const ClientOptions& where, const std::vector<std::string>& ids);

int artifact_publish(const ClientOptions& where, const std::string& sandbox, const std::string& path,
                     const PublishOptions& options);

int sandbox_create(const ClientOptions& where, const SandboxRequest& request, bool yes);
int sandbox_list(const ClientOptions& where);
int sandbox_borrow(const ClientOptions& where, const std::string& sandbox, const BorrowRequest& request);
int sandbox_read(const ClientOptions& where, const std::string& sandbox, const std::string& path);
int sandbox_write(const ClientOptions& where, const std::string& sandbox, const std::string& path,
                  WriteOptions options, bool yes);

int approvals_list(const ClientOptions& where, bool json);

/// Shows the question on the terminal and reads the answer there. With no terminal, the answer is no.
bool ask_on_terminal(const ApprovalRequest& approval);
/// Those that ask on the terminal unless `yes`, and say when an approver is being waited for.
ExecCallbacks approval_callbacks(bool yes);

}  // namespace pinfold::cli
