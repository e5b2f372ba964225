#include "tests/support/host.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::test {
namespace {

void remove_groups(const fs::path& group) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(group, ignored)) {
    if (entry.is_directory()) remove_groups(entry);
  }
  eventually([&] { return ::rmdir(group.c_str()) == 0 || errno == ENOENT; });
}

}  // namespace

bool in_ci() { return base::environment_value("CI") == "true"; }

bool eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

TempDir::TempDir() {
  std::string name =
      "/var/tmp/pinfold-test-XXXXXX";  // /tmp is often a tmpfs, which older kernels cannot id-map.
  if (::mkdtemp(name.data()) == nullptr) throw base::Failure(errno, "mkdtemp");
  path_ = name;
  fs::permissions(path_, fs::perms(0755));
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::folder(const std::string& name, uid_t owner, mode_t mode) const {
  fs::path made = path_ / name;
  fs::create_directories(made);
  set_owner(made, owner, owner == ::geteuid() ? ::getegid() : owner, mode);
  return made;
}

std::string read_text(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void write_text(const fs::path& path, const std::string& text) {
  base::write_all(base::open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0644).get(), text,
                  path.native());
}

void set_owner(const fs::path& path, uid_t uid, gid_t gid, mode_t mode) {
  base::check(::chown(path.c_str(), uid, gid), "chown", path.native());
  fs::permissions(path, fs::perms(mode));
}

uid_t owner_of(const fs::path& path) {
  return base::status_of(base::open_at(AT_FDCWD, path, O_PATH).get()).st_uid;
}

std::string noise(std::size_t size) {
  std::string bytes(size, '\0');
  std::uint32_t state = 1;
  for (char* at = bytes.data(); size > 0; --size) {
    state = state * 1664525 + 1013904223;
    *at++ = static_cast<char>(state >> 24);
  }
  return bytes;
}

std::string unique_sleep() { return fmt::format("sleep 200.{}", std::random_device()()); }

int count_processes(const std::string& command) {
  std::string wanted = command + " ";
  std::ranges::replace(wanted, ' ', '\0');
  int count = 0;
  for (const auto& entry : fs::directory_iterator("/proc"))
    count += read_text(entry.path() / "cmdline") == wanted ? 1 : 0;
  return count;
}

std::string status_field(pid_t pid, const std::string& name) {
  for (const std::string& line : base::split(read_text(fmt::format("/proc/{}/status", pid)), '\n')) {
    if (line.starts_with(name + ":")) return line.substr(name.size() + 2);
  }
  return "";
}

pid_t child_named(pid_t parent, const std::string& program) {
  for (const std::string& child :
       base::split(read_text(fmt::format("/proc/{0}/task/{0}/children", parent)), ' ')) {
    if (read_text("/proc/" + child + "/cmdline").find(program) != std::string::npos) return std::stoi(child);
  }
  throw std::runtime_error("no child is " + program);
}

std::vector<fs::path> cgroups_of(pid_t pid) {
  std::vector<fs::path> groups;
  for (const std::string& line : base::split(read_text(fmt::format("/proc/{}/cgroup", pid)), '\n')) {
    const std::size_t start = line.find(':') + 1;
    const std::size_t end = line.find(':', start);
    const std::string controllers = line.substr(start, end - start);
    const fs::path mount = "/sys/fs/cgroup/" + controllers;
    const auto names = base::split(controllers, ',');
    const auto used = [](const std::string& name) {
      return name == "cpu" || name == "cpuacct" || name == "memory" || name == "pids";
    };
    if (std::ranges::any_of(names, used) || (names.empty() && fs::exists(mount / "cgroup.controllers"))) {
      groups.emplace_back(mount.native() + line.substr(end + 1));
    }
  }
  return groups;
}

Delegation::Delegation(uid_t uid) {
  for (const fs::path& own : cgroups_of(::getpid())) {
    // On v2 only the root can have both processes and groups with controllers.
    if (fs::exists(own / "cgroup.type")) continue;
    const fs::path& group =
        groups_.emplace_back(own / fmt::format("pinfold-test-{}", std::random_device()()));
    fs::create_directory(group);
    set_owner(group, uid, uid, 0755);
    for (const char* file : {"cgroup.procs", "cgroup.subtree_control", "cgroup.threads"}) {
      if (fs::exists(group / "cgroup.type")) set_owner(group / file, uid, uid, 0644);
    }
  }
}

Delegation::~Delegation() { std::ranges::for_each(groups_, remove_groups); }

}  // namespace pinfold::test
