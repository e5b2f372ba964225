#include "clients/cli/options.hpp"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/hosts.hpp"
#include "base/locations.hpp"
#include "base/units.hpp"
#include "isolation/private_paths.hpp"
#include "pinfold/caller_tools.hpp"

namespace pinfold::cli {
namespace {

void set_pair(std::map<std::string, std::string>& pairs, const std::string& text, const char* otherwise) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos && otherwise == nullptr) {
    throw base::Failure(base::Cause::kInvalid, "'" + text + "' has no value: write " + text + "=VALUE");
  }
  pairs[text.substr(0, equals)] = equals == std::string::npos ? otherwise : text.substr(equals + 1);
}

/// The policy first checks a workspace by its name, so a link to an allowed one is followed here.
std::string real_folder(std::string_view path) {
  std::error_code unreachable;
  const std::string real = std::filesystem::canonical(path, unreachable);
  return unreachable ? absolute(path) : real;
}

/// Returns the caller's home, and that of whoever owns `folder`, as under sudo.
std::vector<std::string> likely_homes(const std::string& folder) {
  std::vector<std::string> homes{"/home", "/root", base::environment_value("HOME").value_or("")};
  struct stat status{};
  for (const uid_t uid : {::geteuid(), ::stat(folder.c_str(), &status) == 0 ? status.st_uid : 0}) {
    if (const passwd* account = ::getpwuid(uid)) homes.emplace_back(account->pw_dir);
  }
  return homes;
}

void choose_workspace(std::optional<std::string>& workspace, bool none) {
  if (workspace && none)
    throw Error(ErrorCode::kInvalidRequest, "give only one of --workspace and --no-workspace");
  if (workspace || none) return;
  workspace = absolute(".");
  for (const std::string& home : likely_homes(*workspace)) {
    if (!home.starts_with('/')) continue;
    const bool has_keys = launcher::is_credential_store(real_folder(home), *workspace);
    if (!has_keys && !base::is_within(real_folder(home), *workspace)) continue;
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format("the current folder, {}, {}, so it is not shared unasked. Change to a project's folder, "
                    "or pass --workspace DIR or --no-workspace",
                    *workspace, has_keys ? "holds credentials" : "is a home or holds one"));
  }
}

void add_mode_flag(Command app, WorkspaceMode mode, const std::string& help,
                   std::optional<WorkspaceMode>& target) {
  app.flag(fmt::format("--{}", name_of(mode)), help, [&target, mode] {
    if (target.value_or(mode) != mode)
      throw base::Failure(base::Cause::kInvalid, "give only one of --staged and --tracked");
    target = mode;
  });
}

}  // namespace

void add_client_options(Command app, ClientOptions& where) {
  app.value("--socket", "PATH",
            "The daemon's socket [$PINFOLD_SOCKET, yours, the system's; else a private one if that will do]",
            where.socket, as_is);
  app.value("--state-dir", "DIR", "Where a private daemon keeps its log, artifacts and change sets",
            where.state_dir, absolute);
}

ClientOptions running_daemon(ClientOptions where) {
  where.private_daemon = false;
  return where;
}

void add_yes_flag(Command app, bool& yes) { app.flag("-y,--yes", "Confirm without asking", yes); }

void add_sharing_flags(Command app, Sharing& sharing) {
  app.flag("--no-workspace", "Start in an empty scratch folder", sharing.no_workspace);
  app.flag("--no-caller-tools", "Leave out your toolchains, git name and umask", sharing.no_caller_tools);
}

template <class Request>
void add_sandbox_options(Command app, Request& request) {
  Limits& limits = request.limits;
  app.value("--backend", "NAME", "namespace, docker, or native, which is not isolation [namespace]",
            request.backend, named<Backend>);
  app.value("--profile", "NAME", "The policy's profile to run under", request.profile, as_is);
  app.value("--image", "NAME", "The root file system [the host's; docker: pinfold-base:local]", request.image,
            as_is);
  app.value("--workspace", "DIR", "The folder that commands may change [.]", request.workspace, real_folder);
  add_mode_flag(app, WorkspaceMode::kStaged, "Keep changes from the host until `pinfold changes apply`",
                request.workspace_mode);
  add_mode_flag(app, WorkspaceMode::kTracked,
                "Apply changes as each command ends, so that they can be undone", request.workspace_mode);
  app.option("--ro", "PATH", "Also show this path, read-only, in the sandbox; repeatable",
             [&](const std::string& path) { request.read_only_paths.push_back(absolute(path)); });
  app.option("--rw", "DIR", "Also let commands change this folder; repeatable",
             [&](const std::string& path) { request.writable_paths.push_back(absolute(path)); });
  app.value("--network", "NAME", "none, host, or for docker bridge [none; native: host]", request.network,
            named<Network>);
  app.option(
      "--allow-host", "HOST[:PORT]",
      "Reach only this host, such as *.example.org or db.example.org:5432; repeatable",
      [&](const std::string& text) { request.allow_hosts.push_back(base::parse_allowed(text).text()); });
  app.value("--memory", "SIZE", "Such as 512M or 1.5g [1G]", limits.memory_bytes, base::parse_size);
  app.value("--cpus", "N", "CPU time, in cores, such as 0.5 [2]", limits.cpus, base::parse_number);
  app.value("--pids", "N", "Processes and threads [512]", limits.pids, base::parse_count);
  app.value("--disk", "SIZE", "Room for /tmp, $HOME, an image's changes and staged ones [10G]",
            limits.disk_bytes, base::parse_size);
  app.value("--scratch", "SIZE", "Keep /tmp, $HOME and the like in memory, at this size [on disk]",
            limits.scratch_bytes, base::parse_size);
  app.value("--file-size", "SIZE", "The most that one file may hold [no limit]", limits.file_bytes,
            base::parse_size);
  app.option("--permit", "NAME", "Widen a safe default, such as git or sockets; repeatable",
             [&](const std::string& text) { request.permit.push_back(named<Permit>(text)); });
  app.option("--label", "NAME=VALUE", "Attach a label; repeatable",
             [&](const std::string& text) { set_pair(request.labels, text, nullptr); });
}

template void add_sandbox_options(Command, ExecRequest&);
template void add_sandbox_options(Command, SandboxRequest&);

void add_exec_options(Command app, ExecRequest& request) {
  app.option("-c,--command", "SCRIPT", "Run this shell text in place of a program",
             [&](const std::string& text) {
               if (request.command) throw base::Failure(base::Cause::kInvalid, "give only one script");
               request.command = text;
             });
  app.value("--shell", "PROGRAM", "Runs the text of -c; auto is bash where there is one [/bin/sh]",
            request.shell, as_is);
  app.value("--code", "SOURCE", "Run this Python or JavaScript in place of a program", request.code, as_is);
  app.value("--language", "NAME", "Of --code: python or javascript [python]", request.language,
            [](const std::string& name) {
              const auto language = language_named(name);
              return language ? *language : named<Language>(name);
            });
  app.value("--interpreter", "PROGRAM", "For --code, such as a venv's Python", request.interpreter, as_is);
  app.flag("--outputs", "For --code: show its last expression, tables and figures, as a notebook does",
           [&request] { request.outputs = true; });
  add_process_options(app, request);
  app.value("--timeout", "TIME", "Such as 90s or 2m [2m]", request.timeout_seconds, base::parse_seconds);
  app.value("--save", "SIZE", "Also save each stream as an artifact, up to this size",
            request.capture.save_bytes, base::parse_size);
}

template <class Request>
void add_process_options(Command app, Request& request) {
  add_sandbox_options(app, request);
  app.value("--user", "NAME", "With an image: run as this user of it, such as root", request.user, as_is);
  app.value("--cwd", "DIR", "Where to start, relative to the workspace", request.cwd, as_is);
  app.option("-e,--env", "NAME[=VALUE]", "Set a variable, or pass on your own; repeatable",
             [&](const std::string& text) { set_pair(request.env, text, std::getenv(text.c_str())); });
}

template void add_process_options(Command, ExecRequest&);
template void add_process_options(Command, SandboxRequest&);

void check_program_given(const ExecRequest& request) {
  if (!request.command && !request.code && request.argv.empty())
    throw Error(ErrorCode::kInvalidRequest, "give either a program after --, a script with -c, or --code");
}

template <class Request>
void choose_shared(Request& request, const Sharing& sharing) {
  choose_workspace(request.workspace, sharing.no_workspace);
  if (!sharing.no_caller_tools) request.caller_tools = find_caller_tools(request.workspace);
}

template void choose_shared(ExecRequest&, const Sharing&);
template void choose_shared(SandboxRequest&, const Sharing&);

}  // namespace pinfold::cli
