// The machine that the tests run on: its files, processes and cgroups.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <gmock/gmock.h>

/// Skips for want of something on this host. In CI that is a failure.
#define NEEDS(condition, what)                                           \
  do {                                                                   \
    if (!(condition)) {                                                  \
      if (::pinfold::test::in_ci()) FAIL() << "CI must have " << (what); \
      GTEST_SKIP() << "needs " << (what);                                \
    }                                                                    \
  } while (false)

#define NEEDS_ROOT() NEEDS(::geteuid() == 0, "root")

namespace pinfold::test {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

/// Ids that no account has.
inline constexpr uid_t kAlice = 61001;
inline constexpr uid_t kBob = 61002;

bool in_ci();

/// Waits up to half a minute for something that must come to pass. It measures nothing.
bool eventually(const std::function<bool()>& condition);

/// A new folder that other users can pass through.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// Makes a folder in it.
  [[nodiscard]] fs::path folder(const std::string& name, uid_t owner = ::geteuid(), mode_t mode = 0700) const;

 private:
  fs::path path_;
};

std::string read_text(const fs::path& path);
void write_text(const fs::path& path, const std::string& text);
void set_owner(const fs::path& path, uid_t uid, gid_t gid, mode_t mode);
uid_t owner_of(const fs::path& path);
/// Every byte value, in no simple order.
std::string noise(std::size_t size);

/// A `sleep` command that no other process has, and that ends by itself within minutes.
std::string unique_sleep();
/// How many processes have exactly this command line.
int count_processes(const std::string& command);
/// A field of /proc/PID/status.
std::string status_field(pid_t pid, const std::string& name);
pid_t child_named(pid_t parent, const std::string& program);

/// The folders of the cgroups that a process is in, for the controllers that Pinfold uses.
std::vector<fs::path> cgroups_of(pid_t pid);

/// Groups below the test's own that belong to `uid`, as an administrator would delegate them.
class Delegation {
 public:
  explicit Delegation(uid_t uid);
  Delegation(const Delegation&) = delete;
  Delegation& operator=(const Delegation&) = delete;
  ~Delegation();

  [[nodiscard]] const std::vector<fs::path>& groups() const { return groups_; }

 private:
  std::vector<fs::path> groups_;
};

}  // namespace pinfold::test
