#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/support/host.hpp"
#include "tests/support/log.hpp"
#include "tests/support/process.hpp"
#include "tests/support/wire.hpp"

namespace pinfold::test {

/// The path of one of the built programs.
std::string program(const std::string& name = "pinfold");
/// Copies the programs to where any user can run them, which the build folder may not be. Returns `pinfold`.
std::string install_programs(const TempDir& home);

inline constexpr const char* kImage = "pinfold-base:local";
inline constexpr const char* kImageDir = PINFOLD_IMAGE_DIR;

/// The docker command, which only tests use. Returns its stdout.
std::string docker(std::vector<std::string> words);
/// Whether the engine answers and has the image.
bool has_docker();
#define NEEDS_DOCKER() NEEDS(has_docker(), "a Docker engine with the image of ./dev image")

struct DaemonOptions {
  /// Needs root. Unset: the test's own user.
  std::optional<uid_t> uid{};
  std::vector<gid_t> groups{};
  /// With `uid`: give that user cgroups.
  bool delegate = true;
  std::vector<std::string> flags{};
  std::vector<std::string> env{};
  /// A policy file's text, in which %home% stands for the daemon's folder. Empty: the built-in one.
  std::string policy{};
};

/// `pinfold serve` in a folder of its own. It must stop cleanly and silently, unless the test has waited for
/// it.
class Daemon {
 public:
  explicit Daemon(DaemonOptions options = {});
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon();

  /// As the user who started it.
  [[nodiscard]] Wire connect() const { return Wire(connect_as(socket(), options_.uid)); }
  [[nodiscard]] uid_t uid() const { return options_.uid.value_or(::geteuid()); }
  [[nodiscard]] const TempDir& home() const { return home_; }
  [[nodiscard]] fs::path socket() const { return own_ / "run" / "socket"; }
  [[nodiscard]] fs::path state() const { return own_ / "var" / "state"; }
  [[nodiscard]] pid_t monitor() const { return process_->pid(); }
  [[nodiscard]] pid_t helper(const std::string& name) const { return child_named(monitor(), name); }
  /// The cgroups that hold its sandboxes' groups.
  [[nodiscard]] std::vector<fs::path> cgroup_parents() const;

  /// The ids of its containers.
  [[nodiscard]] std::vector<std::string> containers() const;
  [[nodiscard]] fs::path policy_file() const { return home_.path() / "policy.toml"; }
  /// Those of this type, or all.
  [[nodiscard]] std::vector<Json> records(const std::string& type = "") const {
    return records_in(state(), type);
  }
  /// `pinfold audit`, on its log.
  [[nodiscard]] Finished audit(std::vector<std::string> words) const {
    return audit_of(state(), std::move(words));
  }
  /// Returns once the new policy is in force, or has been refused.
  void reload(const std::string& policy);
  /// What it has written to stderr since the last call, which is then no fault.
  std::string take_complaints();
  void signal(int number) const { process_->signal(number); }

  void start();
  /// Returns the exit code.
  int wait();
  int stop();

 private:
  void write_policy(std::string text) const;

  DaemonOptions options_;
  std::size_t complaints_taken_ = 0;
  TempDir home_;
  fs::path own_;
  std::string program_;
  std::optional<Delegation> delegation_;
  std::optional<Process> process_;
};

/// A daemon, a connection and an empty workspace.
class Served : public ::testing::Test {
 protected:
  void serve(const DaemonOptions& options = {}, const std::string& backend = "namespace");
  void SetUp() override { serve(); }

  /// `params` with the back end and the workspace added. A string stands for {"command": it}.
  [[nodiscard]] Json request(const Json& params) const;
  int start(const Json& params) { return wire->start("exec", request(params)); }
  Json exec(const Json& params) { return wire->wait(start(params)); }
  /// Starts a command, and returns once it has made the file "ready".
  int start_and_await_ready(const Json& params);
  /// Makes a lasting sandbox, on the back end and workspace unless `params` says otherwise.
  std::string create(const Json& params = Json::object());
  /// Like `start` and `exec`, in that sandbox.
  int start_in(const std::string& sandbox, const Json& params);
  Json exec_in(const std::string& sandbox, const Json& params) {
    return wire->wait(start_in(sandbox, params));
  }
  void await_ready();
  [[nodiscard]] bool has_cgroups() { return wire->call("server.info", Json::object())["cgroup"] != "none"; }

  std::optional<Daemon> daemon;
  std::optional<Wire> wire;
  fs::path workspace;
  bool with_image = false;

 private:
  std::string backend_;
};

struct Host {
  std::string backend;
  /// The daemon is started by an ordinary user, not by the test's own.
  bool as_user = false;
  /// On the namespace back end: with the image in place of the host's system folders.
  bool image = false;
};

inline void PrintTo(const Host& host, std::ostream* out) {
  *out << host.backend << (host.image ? "_image" : "") << (host.as_user ? "_user" : "");
}

/// For behaviour that must be the same on several back ends, and whoever starts the daemon.
class OnHosts : public Served, public ::testing::WithParamInterface<Host> {
 protected:
  void SetUp() override;

  std::string policy;
};

}  // namespace pinfold::test

#define ON_HOSTS(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::Values(__VA_ARGS__), ::testing::PrintToStringParamName())
#define ON_NAMESPACE(suite) ON_HOSTS(suite, Host{"namespace"}, Host{"namespace", true})
#define ON_ISOLATING_BACKENDS(suite) \
  ON_HOSTS(suite, Host{"namespace"}, Host{"namespace", true}, Host{"namespace", false, true}, Host{"docker"})
#define ON_EACH_BACKEND_ONCE(suite) ON_HOSTS(suite, Host{"namespace"}, Host{"docker"}, Host{"native"})
#define ON_EVERY_BACKEND(suite)                                                               \
  ON_HOSTS(suite, Host{"namespace"}, Host{"namespace", true}, Host{"docker"}, Host{"native"}, \
           Host{"native", true})
