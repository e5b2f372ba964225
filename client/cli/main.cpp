// The `pinfold` command: its options and help. CLI11 is slow to compile, so only this file includes it.

#include <fcntl.h>

#include <filesystem>
#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "base/units.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/terminal.hpp"
#include "pinfold/version.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  pinfold run --memory 512M --timeout 90s -c 'make && make test'
  pinfold serve --socket /tmp/pinfold.sock
  pinfold doctor)";

constexpr const char* kRunExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  sort data.txt | pinfold run --cpus 0.5 --memory 256MiB -- uniq -c
  pinfold run --ro ~/venv -- ~/venv/bin/pytest
  pinfold run --json --timeout 2m -c 'make 2>&1'

Exits as the command did; 128+N for signal N, 124 for a deadline, 125 for Pinfold's own refusal or failure,
126 or 127 if the program could not start.)";

constexpr const char* kServeExamples = R"(Examples:
  sudo pinfold serve
  pinfold serve --socket /tmp/pinfold.sock --state-dir ~/pinfold --artifact-quota 5G --artifact-expiry 7d)";

constexpr const char* kArtifactExamples = R"(Examples:
  pinfold artifact list
  pinfold artifact read ID > build.log)";

std::string as_is(std::string_view text) { return std::string(text); }

/// The daemon has its own current folder.
std::string absolute(std::string_view path) {
  if (path.empty()) throw base::Failure(base::Cause::kInvalid, "the path is empty");
  return path == "." ? std::filesystem::current_path() : std::filesystem::absolute(path);
}

template <class Enum>
Enum named(std::string_view text) {
  if (const auto value = from_name<Enum>(text)) return *value;
  std::string names;
  for (const std::string_view name : kNames<Enum>) names.append(names.empty() ? "" : ", ").append(name);
  throw base::Failure(base::Cause::kInvalid, "'" + std::string(text) + "' is not one of " + names);
}

/// An option with one value each time that it is given. A value that `take` refuses is reported by option.
CLI::Option* add_option(CLI::App& app, const std::string& name, const std::string& type,
                        const std::string& help, const std::function<void(const std::string&)>& take) {
  const auto take_all = [name, take](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) take(value);
    } catch (const base::Failure& failure) {
      throw CLI::ValidationError(name, failure.what());
    }
    return true;
  };
  return app.add_option(name, take_all, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

template <class T, class Parse>
CLI::Option* add_value(CLI::App& app, const std::string& name, const std::string& type,
                       const std::string& help, std::optional<T>& target, Parse parse) {
  return add_option(app, name, type, help,
                    [&target, parse](const std::string& text) { target = parse(text); });
}

void set_pair(std::map<std::string, std::string>& pairs, const std::string& text, const char* otherwise) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos && otherwise == nullptr) {
    throw base::Failure(base::Cause::kInvalid, "'" + text + "' has no value: write " + text + "=VALUE");
  }
  pairs[text.substr(0, equals)] = equals == std::string::npos ? otherwise : text.substr(equals + 1);
}

void add_client_options(CLI::App& app, ClientOptions& where) {
  add_value(app, "--socket", "PATH",
            "The daemon's socket [$PINFOLD_SOCKET, a running daemon, else a private one]", where.socket,
            as_is);
  add_value(app, "--state-dir", "DIR", "Where a private daemon keeps artifacts", where.state_dir, absolute);
}

void add_run_options(CLI::App& app, RunOptions& options) {
  ExecRequest& request = options.request;
  Limits& limits = request.limits;
  add_value(app, "-c,--command", "SCRIPT", "Run this /bin/sh text in place of a program", request.command,
            as_is)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add_value(app, "--backend", "NAME", "namespace, or native, which is not isolation [namespace]",
            request.backend, named<Backend>);
  add_value(app, "--profile", "NAME", "The policy's profile to run under", request.profile, as_is);
  add_value(app, "--workspace", "DIR", "The folder that the command may change [.]", request.workspace,
            absolute);
  add_value(app, "--cwd", "DIR", "Where to start, relative to the workspace", request.cwd, as_is);
  add_option(app, "--ro", "PATH", "Also show this path, read-only, in the sandbox; repeatable",
             [&](const std::string& path) { request.read_only_paths.push_back(absolute(path)); });
  add_option(app, "-e,--env", "NAME[=VALUE]", "Set a variable, or pass on your own; repeatable",
             [&](const std::string& text) { set_pair(request.env, text, std::getenv(text.c_str())); });
  add_value(app, "--network", "NAME", "none or host [none; native: host]", request.network, named<Network>);
  add_value(app, "--timeout", "TIME", "Such as 90s or 2m [2m]", request.timeout_seconds, base::parse_seconds);
  add_value(app, "--memory", "SIZE", "Such as 512M or 1.5g [1G]", limits.memory_bytes, base::parse_size);
  add_value(app, "--cpus", "N", "CPU time, in cores, such as 0.5 [2]", limits.cpus, base::parse_number);
  add_value(app, "--pids", "N", "Processes and threads [512]", limits.pids, base::parse_count);
  add_value(app, "--scratch", "SIZE", "Room in /tmp, $HOME and the like [half the memory]",
            limits.scratch_bytes, base::parse_size);
  add_value(app, "--save", "SIZE", "Also save each stream as an artifact, up to this size",
            request.capture.save_bytes, base::parse_size);
  add_option(app, "--label", "NAME=VALUE", "Attach a label; repeatable",
             [&](const std::string& text) { set_pair(request.labels, text, nullptr); });
  app.add_flag("--merge-streams", request.merge_streams, "Send stderr to stdout, in the order written");
  app.add_flag("-n,--no-stdin", options.no_stdin, "Leave stdin unread, and give the command /dev/null");
  app.add_flag("--json", options.json, "Print the result as JSON in place of the output");
  app.add_flag("-y,--yes", options.yes, "Confirm without asking");
}

void add_serve_options(CLI::App& app, ServeOptions& options) {
  add_value(app, "--socket", "PATH", "Where to listen [" + base::default_socket().value_or("") + "]",
            options.socket, absolute);
  add_value(app, "--state-dir", "DIR",
            "Where artifacts are kept [" + base::default_state_dir().value_or("") + "]", options.state_dir,
            absolute);
  add_value(app, "--max-running", "N", "Commands at once; a connection gets half [128]", options.max_running,
            base::parse_count);
  add_value(app, "--max-queued", "N", "Commands that may wait; a connection gets half [2048]",
            options.max_queued, base::parse_count);
  add_value(app, "--artifact-quota", "SIZE", "Room for all artifacts [1G]", options.artifact_quota_bytes,
            base::parse_size);
  add_value(app, "--artifact-expiry", "TIME", "How long an artifact is kept [24h]",
            options.artifact_expiry_seconds, base::parse_seconds);
}

int dispatch(std::vector<std::string> words) {
  CLI::App app("Runs commands in sandboxes, under limits and deadlines.", "pinfold");
  app.set_version_flag("--version", std::string("pinfold ") + kVersion);
  app.footer(kExamples)->require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  ClientOptions where;
  RunOptions run_options;
  ServeOptions serve_options;
  std::vector<std::string> ids;

  auto* run_app =
      app.add_subcommand("run", "Run a command: pinfold run [OPTIONS] -- PROGRAM ARG..., or -c SCRIPT");
  add_run_options(*run_app->footer(kRunExamples), run_options);
  auto* serve_app = app.add_subcommand("serve", "Run the daemon in the foreground");
  add_serve_options(*serve_app->footer(kServeExamples), serve_options);
  auto* doctor_app =
      app.add_subcommand("doctor", "Try each back end and control, and give the remedy for what fails");
  doctor_app->footer("Exits with 1 if anything fails.");
  auto* artifact_app = app.add_subcommand("artifact", "List, read or delete saved output");
  artifact_app->footer(kArtifactExamples)->require_subcommand(1)->fallthrough(false);
  auto* list_app = artifact_app->add_subcommand("list", "List your artifacts");
  auto* read_app = artifact_app->add_subcommand("read", "Write an artifact to stdout");
  auto* delete_app = artifact_app->add_subcommand("delete", "Delete artifacts");
  read_app->add_option("id", ids, "The artifact")->required()->expected(1);
  delete_app->add_option("id", ids, "The artifacts")->required();
  for (CLI::App* client : {run_app, doctor_app, artifact_app, list_app, read_app, delete_app}) {
    add_client_options(*client, where);
  }

  // CLI11 would read "[a,b]" and the like in the program's arguments as its own syntax, so it never sees
  // them.
  ExecRequest& request = run_options.request;
  if (const auto mark = std::ranges::find(words, "--"); mark != words.end() && words[0] == "run") {
    request.argv.assign(mark + 1, words.end());
    words.erase(mark, words.end());
  }
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const bool stray = run_app->parsed() && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    say(error.what() + std::string(stray ? "; the program goes after --. " : ". ") + "See --help");
    return kOwnFailure;
  }

  if (run_app->parsed()) {
    if (request.command.has_value() == !request.argv.empty()) {
      throw Error(ErrorCode::kInvalidRequest, "give either a program after --, or a script with -c");
    }
    if (!request.workspace) request.workspace = absolute(".");
    return run(where, std::move(run_options));
  }
  if (serve_app->parsed()) return serve(serve_options);
  if (doctor_app->parsed()) return doctor(where);
  if (list_app->parsed()) return artifact_list(where);
  if (read_app->parsed()) return artifact_read(where, ids.at(0));
  if (delete_app->parsed()) return artifact_delete(where, ids);
  std::cerr << app.help();
  return kOwnFailure;
}

}  // namespace
}  // namespace pinfold::cli

int main(int argc, char** argv) {
  using namespace pinfold;
  // If one of these is closed, the daemon's socket would take its number and be sent the command's output.
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) return cli::kOwnFailure;
  }
  try {
    return cli::dispatch({argv + 1, argv + argc});
  } catch (const Error& error) {
    cli::say(std::string(error.what()) + " (" + std::string(name_of(error.code())) + ")");
  } catch (const std::exception& error) {
    cli::say(error.what());
  }
  return cli::kOwnFailure;
}
