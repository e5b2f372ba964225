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

constexpr const char* kSandboxExamples = R"(Examples, with `pinfold serve` running:
  box=$(pinfold sandbox create --image pinfold-base:local --idle-timeout 1h)
  pinfold sandbox write $box app/server.py < server.py
  pinfold run --sandbox $box -c 'python3 app/server.py &'
  pinfold sandbox close $box)";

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

/// What `run` and `sandbox create` share.
template <class Request>
void add_sandbox_options(CLI::App& app, Request& request, bool& yes) {
  Limits& limits = request.limits;
  add_value(app, "--backend", "NAME", "namespace, docker, or native, which is not isolation [namespace]",
            request.backend, named<Backend>);
  add_value(app, "--profile", "NAME", "The policy's profile to run under", request.profile, as_is);
  add_value(app, "--image", "NAME", "The root file system [the host's; docker: pinfold-base:local]",
            request.image, as_is);
  add_value(app, "--workspace", "DIR", "The folder that commands may change [.]", request.workspace,
            absolute);
  add_option(app, "--ro", "PATH", "Also show this path, read-only, in the sandbox; repeatable",
             [&](const std::string& path) { request.read_only_paths.push_back(absolute(path)); });
  add_value(app, "--network", "NAME", "none, host, or for docker bridge [none; native: host]",
            request.network, named<Network>);
  add_value(app, "--memory", "SIZE", "Such as 512M or 1.5g [1G]", limits.memory_bytes, base::parse_size);
  add_value(app, "--cpus", "N", "CPU time, in cores, such as 0.5 [2]", limits.cpus, base::parse_number);
  add_value(app, "--pids", "N", "Processes and threads [512]", limits.pids, base::parse_count);
  add_value(app, "--scratch", "SIZE", "Room in /tmp, $HOME and the like [half the memory]",
            limits.scratch_bytes, base::parse_size);
  add_option(app, "--label", "NAME=VALUE", "Attach a label; repeatable",
             [&](const std::string& text) { set_pair(request.labels, text, nullptr); });
  app.add_flag("-y,--yes", yes, "Confirm without asking");
}

void add_run_options(CLI::App& app, RunOptions& options) {
  ExecRequest& request = options.request;
  add_value(app, "-c,--command", "SCRIPT", "Run this /bin/sh text in place of a program", request.command,
            as_is)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add_value(app, "--sandbox", "ID", "Run in this lasting sandbox, not a fresh one", request.sandbox, as_is);
  add_sandbox_options(app, request, options.yes);
  add_value(app, "--user", "NAME", "With an image: run as this user of it, such as root", request.user,
            as_is);
  add_value(app, "--cwd", "DIR", "Where to start, relative to the workspace", request.cwd, as_is);
  add_option(app, "-e,--env", "NAME[=VALUE]", "Set a variable, or pass on your own; repeatable",
             [&](const std::string& text) { set_pair(request.env, text, std::getenv(text.c_str())); });
  add_value(app, "--timeout", "TIME", "Such as 90s or 2m [2m]", request.timeout_seconds, base::parse_seconds);
  add_value(app, "--save", "SIZE", "Also save each stream as an artifact, up to this size",
            request.capture.save_bytes, base::parse_size);
  app.add_flag("--merge-streams", request.merge_streams, "Send stderr to stdout, in the order written");
  app.add_flag("-n,--no-stdin", options.no_stdin, "Leave stdin unread, and give the command /dev/null");
  app.add_flag("--json", options.json, "Print the result as JSON in place of the output");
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
  add_value(app, "--image-dir", "DIR",
            "Root file systems for the namespace back end [images, beside the programs' folder]",
            options.image_dir, absolute);
  add_value(app, "--docker-socket", "PATH",
            "The Docker engine's socket [$DOCKER_HOST, the system's, a rootless one]", options.docker_socket,
            absolute);
  add_value(app, "--docker-runtime", "NAME", "The OCI runtime for containers [the engine's]",
            options.docker_runtime, as_is);
  add_value(app, "--docker-timeout", "TIME", "For each call to the engine [30s]",
            options.docker_timeout_seconds, base::parse_seconds);
  app.add_flag("--allow-docker-root", options.allow_docker_root,
               "Allow --user on Docker, where root is the host's root");
}

std::uint32_t parse_mode(const std::string& text) {
  if (text.empty() || text.size() > 4 || text.find_first_not_of("01234567") != std::string::npos) {
    throw base::Failure(base::Cause::kInvalid, "'" + text + "' is not an octal mode, such as 755");
  }
  return static_cast<std::uint32_t>(std::stoul(text, nullptr, 8));
}

/// Every subcommand, with what its options are parsed into.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("pinfold ") + kVersion);
    app_.footer(kExamples)->require_subcommand(0, 1);
    app_.get_formatter()->column_width(32);
    run_app_ = &add(app_, "run", "Run a command: pinfold run [OPTIONS] -- PROGRAM ARG..., or -c SCRIPT",
                    [this] { return run_command(); });
    add_run_options(*run_app_->footer(kRunExamples), run_);
    auto* serve_app = app_.add_subcommand("serve", "Run the daemon in the foreground");
    add_serve_options(*serve_app->footer(kServeExamples), serve_);
    actions_[serve_app] = [this] { return serve(serve_); };
    add(app_, "doctor", "Try each back end and control, and give the remedy for what fails", [this] {
      return doctor(where_);
    }).footer("Exits with 1 if anything fails.");
    add_sandbox_commands(group("sandbox", "Create, use and close lasting sandboxes", kSandboxExamples));
    add_artifact_commands(
        group("artifact", "Publish, list, read or delete saved files and output", kArtifactExamples));
  }

  int dispatch(std::vector<std::string> words) {
    // CLI11 would read "[a,b]" and the like in the program's arguments as its own syntax, so it never sees
    // them.
    if (const auto mark = std::ranges::find(words, "--"); mark != words.end() && words[0] == "run") {
      run_.request.argv.assign(mark + 1, words.end());
      words.erase(mark, words.end());
    }
    std::ranges::reverse(words);
    try {
      app_.parse(words);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      const bool stray = run_app_->parsed() && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
      say(error.what() + std::string(stray ? "; the program goes after --. " : ". ") + "See --help");
      return kOwnFailure;
    }
    for (const auto& [subcommand, action] : actions_) {
      if (subcommand->parsed()) return action();
    }
    std::cerr << app_.help();
    return kOwnFailure;
  }

 private:
  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help,
                std::function<int()> action) {
    CLI::App* subcommand = parent.add_subcommand(name, help);
    add_client_options(*subcommand, where_);
    actions_[subcommand] = std::move(action);
    return *subcommand;
  }

  CLI::App& group(const std::string& name, const std::string& help, const char* examples) {
    CLI::App& parent = *app_.add_subcommand(name, help)->footer(examples)->require_subcommand(1);
    add_client_options(parent, where_);
    return parent;
  }

  CLI::App& with_sandbox(CLI::App& app) {
    app.add_option("sandbox", id_, "The sandbox, or a borrowed handle")->required();
    return app;
  }

  CLI::App& with_path(CLI::App& app) {
    with_sandbox(app).add_option("path", path_, "In the sandbox; relative to its workspace")->required();
    return app;
  }

  /// A lasting sandbox would end with a private daemon.
  [[nodiscard]] ClientOptions daemon() const {
    ClientOptions running = where_;
    running.private_daemon = false;
    return running;
  }

  int run_command() {
    ExecRequest& request = run_.request;
    if (request.command.has_value() == !request.argv.empty()) {
      throw Error(ErrorCode::kInvalidRequest, "give either a program after --, or a script with -c");
    }
    if (!request.workspace && !request.sandbox) request.workspace = absolute(".");
    return run(request.sandbox ? daemon() : where_, run_);
  }

  void add_sandbox_commands(CLI::App& parent) {
    CLI::App& create = add(parent, "create", "Create one, and print its id", [this] {
      if (!sandbox_.workspace) sandbox_.workspace = absolute(".");
      return sandbox_create(daemon(), sandbox_, run_.yes);
    });
    add_sandbox_options(create, sandbox_, run_.yes);
    add_value(create, "--timeout", "TIME", "The most that one command gets", sandbox_.command_timeout_seconds,
              base::parse_seconds);
    add_value(create, "--idle-timeout", "TIME", "Close it after this long unused [never]",
              sandbox_.idle_timeout_seconds, base::parse_seconds);
    add(parent, "list", "List yours", [this] { return sandbox_list(daemon()); });
    CLI::App& borrow = with_sandbox(add(parent, "borrow", "Print a narrower handle, for a child agent",
                                        [this] { return sandbox_borrow(daemon(), id_, borrow_); }));
    add_value(borrow, "--cwd", "DIR", "Where its commands start", borrow_.cwd, as_is);
    add_value(borrow, "--writes", "NAME", "allow or deny", borrow_.writes, named<Writes>);
    add_value(borrow, "--timeout", "TIME", "The most that one command gets", borrow_.command_timeout_seconds,
              base::parse_seconds);
    with_path(add(parent, "read", "Write one of its files to stdout",
                  [this] { return sandbox_read(daemon(), id_, path_); }));
    CLI::App& write = with_path(add(parent, "write", "Write stdin to one of its files",
                                    [this] { return sandbox_write(daemon(), id_, path_, write_); }));
    write.add_flag("--append", write_.append, "Add to the file's end");
    add_value(write, "--mode", "OCTAL", "Such as 755", write_.mode, parse_mode);
    with_sandbox(add(parent, "stop", "End its processes and keep its files", [this] {
      Client(daemon()).stop_sandbox(id_);
      return 0;
    }));
    with_sandbox(add(parent, "close", "Remove all but its workspace and artifacts", [this] {
      Client(daemon()).close_sandbox(id_);
      return 0;
    }));
  }

  void add_artifact_commands(CLI::App& parent) {
    CLI::App& publish =
        with_path(add(parent, "publish", "Store a copy of a sandbox's workspace file, and print its id",
                      [this] { return artifact_publish(daemon(), id_, path_, publish_); }));
    add_value(publish, "--name", "NAME", "[the file's]", publish_.name, as_is);
    add_value(publish, "--media-type", "TYPE", "[by the name's ending]", publish_.media_type, as_is);
    add(parent, "list", "List your artifacts", [this] { return artifact_list(where_); });
    add(parent, "read", "Write an artifact to stdout", [this] { return artifact_read(where_, id_); })
        .add_option("id", id_, "The artifact")
        ->required();
    add(parent, "delete", "Delete artifacts", [this] { return artifact_delete(where_, ids_); })
        .add_option("id", ids_, "The artifacts")
        ->required();
  }

  CLI::App app_{"Runs commands in sandboxes, under limits and deadlines.", "pinfold"};
  CLI::App* run_app_ = nullptr;
  std::map<const CLI::App*, std::function<int()>> actions_;
  ClientOptions where_;
  RunOptions run_;
  ServeOptions serve_;
  SandboxRequest sandbox_;
  BorrowRequest borrow_;
  WriteOptions write_;
  PublishOptions publish_;
  std::string id_;
  std::string path_;
  std::vector<std::string> ids_;
};

}  // namespace
}  // namespace pinfold::cli

int main(int argc, char** argv) {
  using namespace pinfold;
  // If one of these is closed, the daemon's socket would take its number and be sent the command's output.
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) return cli::kOwnFailure;
  }
  try {
    return cli::CommandLine().dispatch({argv + 1, argv + argc});
  } catch (const Error& error) {
    cli::say(std::string(error.what()) + " (" + std::string(name_of(error.code())) + ")");
  } catch (const std::exception& error) {
    cli::say(error.what());
  }
  return cli::kOwnFailure;
}
