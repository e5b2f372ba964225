// Tries each back end and control for real. Every probe needs only a shell and coreutils, and is bounded by
// itself, so a limit that does not hold costs a few dozen megabytes or processes.

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <functional>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/locations.hpp"
#include "base/utf8.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

class Doctor {
 public:
  Doctor(const ClientOptions& where, bool json) : client_(where), json_(json) {}

  bool examine() {
    const ServerInfo info = client_.server_info();
    print("ok", "daemon",
          fmt::format("version {}, protocol {}, cgroup {}", info.version, info.protocol, info.cgroup));
    for (const std::string& warning : info.warnings) print("warn", "host", warning);
    if (runs(Backend::kNamespace)) {
      examine_isolation();
      examine_workspace();
      examine_layers();
      examine_limits();
      examine_artifacts();
    }
    if (runs(Backend::kNative)) {
      examine_limits();
      examine_artifacts();
    }
    examine_docker();
    return healthy_;
  }

 private:
  using Verdict = std::function<bool(const ExecResult&)>;

  void print(std::string_view mark, std::string_view subject, std::string_view detail) const {
    if (json_) return print_json({{"mark", mark}, {"subject", subject}, {"detail", detail}});
    write_fully(STDOUT_FILENO, fmt::format("{:<5} {:<21} {}\n", mark, subject, base::printable(detail)));
  }

  bool probe(std::string_view control, std::string_view success, ExecRequest request, const Verdict& holds) {
    request.backend = backend_;
    if (!request.timeout_seconds) request.timeout_seconds = 20;
    const std::string subject = fmt::format("{} {}", name_of(backend_), control);
    std::string fault;
    try {
      const ExecResult result = run_unless_barred(request);
      if (!holds(result)) fault = "the probe gave: " + result.body.substr(0, 300);
    } catch (const Error& error) {
      // What the policy does not allow is the operator's choice, and no fault of the host's.
      if (error.code() == ErrorCode::kPolicyDenied) {
        print("skip", subject, error.what());
        return false;
      }
      fault = error.what();
    }
    print(fault.empty() ? "ok" : "FAIL", subject, fault.empty() ? success : fault);
    healthy_ = healthy_ && fault.empty();
    return fault.empty();
  }

  /// The user asked for these probes, and they are ours, so they need no further confirmation. A profile's
  /// approvers are not kept busy with them.
  ExecResult run_unless_barred(const ExecRequest& request) {
    try {
      return client_.exec(request, {.on_approval = [](const auto&) { return true; },
                                    .on_approval_pending =
                                        [](const ApprovalRequest& approval) {
                                          throw Error(ErrorCode::kPolicyDenied,
                                                      approval.rule + ", by an approver");
                                        }});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUserRejected) throw;
      throw Error(ErrorCode::kPolicyDenied, error.what());
    }
  }

  static Verdict prints(const std::string& text) {
    return [text](const ExecResult& result) { return result.stdout_stream.text == text; };
  }

  static Verdict hits(const std::string& limit) {
    return [limit](const ExecResult& result) { return result.limits_hit == std::vector{limit}; };
  }

  bool runs(Backend backend) {
    backend_ = backend;
    return probe("exec",
                 backend == Backend::kNative ? "runs a command (native is not isolation)" : "runs a command",
                 {.command = "echo $((6 * 7))"}, prints("42\n"));
  }

  void examine_isolation() {
    // The list of interfaces would mislead, because some kernels put dead tunnel devices there.
    probe("network", "the loopback is up, and there is no route out",
          {.command = "grep -q 127.0.0.1 /proc/net/fib_trie && grep -vc ^Iface /proc/net/route"},
          prints("0\n"));
    probe("terminal", "a command can have one of its own", {.command = "test -t 0 && stty size", .tty = true},
          prints("24 80\r\n"));
    probe("privilege", "no capability, no way to gain one, seccomp on",
          {.command = "grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2"},
          prints("0000000000000000\n1\n2\n"));
    probe("scratch", "4 MiB do not fit in 1 MiB",
          {.command = "echo fits >/tmp/a && ! head -c 4194304 /dev/zero >/tmp/b && cat /tmp/a",
           .limits = {.scratch_bytes = 1 << 20}},
          prints("fits\n"));
  }

  void examine_workspace() {
    std::error_code ignored;
    // The current folder is the default workspace, and its file system is what matters. Nothing is written.
    if (const std::string here = std::filesystem::current_path(ignored); here.size() > 1) {
      probe("workspace", "the current folder can be the workspace",
            {.command = "test . -ef /workspace && echo there", .workspace = here}, prints("there\n"));
    }
  }

  /// Direct workspaces work without layers, so a host that cannot have them gets only a warning. The daemon's
  /// refusal has the remedy.
  void examine_layers() {
    std::string folder = base::environment_value("TMPDIR").value_or("/tmp") + "/pinfold-doctor-XXXXXX";
    const std::string subject = fmt::format("{} layers", name_of(backend_));
    if (::mkdtemp(folder.data()) == nullptr)
      return print("skip", subject,
                   "no folder for the trial could be made: set TMPDIR to one that you can write");
    try {
      const std::string fault = try_staging(folder);
      print(fault.empty() ? "ok" : "FAIL", subject,
            fault.empty() ? "a staged change is listed, and kept from the host" : fault);
      healthy_ = healthy_ && fault.empty();
    } catch (const Error& error) {
      print(error.code() == ErrorCode::kPolicyDenied ? "skip" : "warn", subject, error.what());
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  /// Returns what went wrong, if anything.
  std::string try_staging(const std::string& folder) {
    const ExecResult result = run_unless_barred({.command = "echo staged >trial",
                                                 .backend = backend_,
                                                 .workspace = folder,
                                                 .timeout_seconds = 20,
                                                 .workspace_mode = WorkspaceMode::kStaged});
    if (!result.changes) return "the probe gave no change set: " + result.body.substr(0, 300);
    const bool listed = client_.diff_changes(result.changes->id).find("\n+staged\n") != std::string::npos;
    client_.discard_changes(result.changes->id);
    if (!std::filesystem::is_empty(folder)) return "a staged change reached the host";
    return listed ? "" : "the diff lacks the staged change";
  }

  void examine_limits() {
    probe("deadline", "a command is ended on time", {.argv = {"sleep", "10"}, .timeout_seconds = 0.1},
          [](const ExecResult& result) { return result.status == Status::kTimedOut; });
    probe("memory", "64 MiB do not fit in 16 MiB",
          {.argv = {"dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"},
           .limits = {.memory_bytes = 16 << 20}},
          hits("memory"));
    probe("pids", "12 processes do not fit in 8",
          {.command = "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 1 & done", .limits = {.pids = 8}},
          hits("pids"));
    probe("cpus", "a busy command is held to a tenth of a CPU",
          {.argv = {"timeout", "0.5", "sh", "-c", "while :; do :; done"}, .limits = {.cpus = 0.1}},
          [](const ExecResult& result) {
            return result.exit_code == 124 &&
                   result.usage.cpu_seconds.value_or(1e9) < result.duration_seconds / 2;
          });
  }

  /// Docker is optional, so its absence is only a warning.
  void examine_docker() {
    try {
      run_unless_barred({.argv = {"true"}, .backend = Backend::kDocker});
    } catch (const Error& error) {
      return print(error.code() == ErrorCode::kPolicyDenied ? "skip" : "warn", "docker", error.what());
    }
    if (!runs(Backend::kDocker)) return;
    examine_isolation();
    examine_workspace();
    examine_limits();
  }

  void examine_artifacts() {
    probe("artifacts", "output is saved and read back",
          {.command = "echo kept", .capture = {.save_bytes = 64}}, [this](const ExecResult& result) {
            const StreamResult& stream = result.stdout_stream;
            if (!stream.artifact)
              throw Error(ErrorCode::kCommandUnavailable, stream.artifact_error.value_or("none"));
            const bool same = client_.read_artifact(stream.artifact->id) == "kept\n";
            client_.delete_artifact(stream.artifact->id);
            return same;
          });
  }

  Client client_;
  bool json_;
  Backend backend_ = Backend::kNamespace;
  bool healthy_ = true;
};

}  // namespace

int doctor(const ClientOptions& where, bool json) { return Doctor(where, json).examine() ? 0 : 1; }

}  // namespace pinfold::cli
