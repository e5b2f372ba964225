#include "tests/support/daemon.hpp"

#include <csignal>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"

namespace pinfold::test {

std::string program(const std::string& name) { return PINFOLD_BIN_DIR "/" + name; }

std::string install_programs(const TempDir& home) {
  const fs::path folder = home.folder("bin", ::geteuid(), 0755);
  for (const auto& entry : fs::directory_iterator(PINFOLD_BIN_DIR)) {
    std::error_code across_devices;
    fs::create_hard_link(entry, folder / entry.path().filename(), across_devices);
    if (across_devices) fs::copy(entry, folder);
  }
  return folder / "pinfold";
}

std::string docker(std::vector<std::string> words) {
  words.insert(words.begin(), {"/usr/bin/env", "PATH=/usr/local/bin:/usr/bin", "docker"});
  return run({std::move(words)}).out;
}

bool has_docker() { return docker({"image", "inspect", "--format={{.Id}}", kImage}).starts_with("sha256"); }

std::vector<std::string> Daemon::containers() const {
  return base::split(docker({"ps", "-aq", "--filter", "label=pinfold.daemon=" + state().native()}), '\n');
}

Daemon::Daemon(DaemonOptions options)
    : options_(std::move(options)),
      own_(home_.folder("daemon", uid(), 0755)),
      program_(options_.uid ? install_programs(home_) : program()) {
  if (options_.uid && options_.delegate) delegation_.emplace(*options_.uid);
  if (!options_.policy.empty()) {
    write_policy(options_.policy);
    options_.flags.insert(options_.flags.end(), {"--policy", policy_file()});
  }
  start();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the test should end if its daemon cannot be stopped.
Daemon::~Daemon() {
  if (!process_) return;
  process_->signal(SIGTERM);
  EXPECT_EQ(process_->wait(), 0);
  EXPECT_EQ(take_complaints(), "");  // Where a sanitizer's report would be.
}

void Daemon::start() {
  Launch launch{.argv = {program_, "serve", "--socket", socket(), "--state-dir", state(), "--image-dir",
                         kImageDir, "--drain", "0"},
                .env = {"DAEMON_SECRET=1"},
                .uid = options_.uid,
                .groups = options_.groups};
  launch.argv.insert(launch.argv.end(), options_.flags.begin(), options_.flags.end());
  launch.env.insert(launch.env.end(), options_.env.begin(), options_.env.end());
  if (delegation_) launch.cgroups = delegation_->groups();
  for (fs::path& group : launch.cgroups) {
    if (fs::exists(group / "pinfold-daemon"))
      group /= "pinfold-daemon";  // On v2, only a leaf takes processes.
  }
  process_.emplace(launch);
  complaints_taken_ = 0;
  const auto answers = [this] {
    if (!process_->running()) throw std::runtime_error("the daemon did not start: " + process_->err());
    try {
      return connect().call("server.info", Json::object()).is_object();  // Even a refusal.
    } catch (const base::Failure&) {
      return false;
    }
  };
  if (!eventually(answers)) throw std::runtime_error("the daemon does not answer");
}

void Daemon::write_policy(std::string text) const {
  for (std::size_t at = 0; (at = text.find("%home%")) != std::string::npos;)
    text.replace(at, 6, home_.path());
  write_text(policy_file(), text);
  fs::permissions(policy_file(), fs::perms(0644));
}

void Daemon::reload(const std::string& policy) {
  const std::size_t refusals = records("policy.refusal").size();
  write_policy(policy);
  const std::string hash = base::sha256_of(read_text(policy_file()));
  signal(SIGHUP);
  const auto settled = [&] {
    return records("policy.refusal").size() > refusals ||
           connect().call("server.info", Json::object())["policy"] == hash;
  };
  if (!eventually(settled)) throw std::runtime_error("the daemon did not reload");
}

std::string Daemon::take_complaints() {
  const std::string all = process_->err();
  return all.substr(std::exchange(complaints_taken_, all.size()));
}

int Daemon::wait() {
  const int code = process_->wait();
  process_.reset();
  return code;
}

int Daemon::stop() {
  process_->signal(SIGTERM);
  return wait();
}

std::vector<fs::path> Daemon::cgroup_parents() const {
  const pid_t launcher = helper("pinfold-launcher");
  std::vector<fs::path> parents;
  for (const fs::path& own : cgroups_of(launcher)) {
    for (const auto& entry :
         fs::directory_iterator(own.filename() == "pinfold-daemon" ? own.parent_path() : own)) {
      if (entry.path().filename().native().starts_with(fmt::format("pinfold-{}-", launcher)))
        parents.push_back(entry);
    }
  }
  return parents;
}

void Served::serve(const DaemonOptions& options, const std::string& backend) {
  wire.reset();
  daemon.emplace(options);
  wire.emplace(daemon->connect());
  workspace = daemon->home().folder("workspace", daemon->uid());
  backend_ = backend;
}

Json Served::request(const Json& params) const {
  Json whole{{"backend", backend_}, {"workspace", workspace}};
  if (with_image) whole["image"] = kImage;
  whole.update(params.is_string() ? Json{{"command", params}} : params);
  return whole;
}

int Served::start_and_await_ready(const Json& params) {
  const int id = start(params);
  await_ready();
  return id;
}

std::string Served::create(const Json& params) {
  const Json made = wire->call("sandbox.create", request(params));
  if (!made.contains("sandbox")) throw std::runtime_error(made.dump());
  return made["sandbox"];
}

int Served::start_in(const std::string& sandbox, const Json& params) {
  Json whole = params.is_string() ? Json{{"command", params}} : params;
  whole["sandbox"] = sandbox;
  return wire->start("exec", whole);
}

void Served::await_ready() {
  const bool ready = eventually([this] {
    if (wire->has_input()) wire->receive();  // Such as a request for approval.
    return fs::remove(workspace / "ready");
  });
  if (!ready) throw std::runtime_error("the command never got ready");
}

void OnHosts::SetUp() {
  if (GetParam().as_user) NEEDS_ROOT();
  if (GetParam().backend == "docker") NEEDS_DOCKER();
  with_image = GetParam().image;
  if (with_image) NEEDS(fs::exists(fs::path(kImageDir) / kImage), "the image of ./dev image");
  serve({.uid = GetParam().as_user ? std::optional(kAlice) : std::nullopt, .policy = policy},
        GetParam().backend);
}

}  // namespace pinfold::test
