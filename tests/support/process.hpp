#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "tests/support/host.hpp"

namespace pinfold::test {

struct Launch {
  std::vector<std::string> argv;
  /// NAME=value, besides PATH.
  std::vector<std::string> env{};
  fs::path cwd = "/";
  /// Also its gid.
  std::optional<uid_t> uid{};
  std::vector<gid_t> groups{};
  std::vector<fs::path> cgroups{};
  /// The bytes of its stdin. Unset: `input_fd`, else /dev/null.
  std::optional<std::string> input{};
  int input_fd = -1;
};

/// A child whose output is kept. It is killed if it outlives this.
class Process {
 public:
  explicit Process(const Launch& launch);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const;
  [[nodiscard]] bool running() const;
  void signal(int number) const;
  /// Its exit code, or minus the signal that killed it.
  int wait();
  /// So far.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

 private:
  struct Child;
  base::Fd out_;
  base::Fd err_;
  std::unique_ptr<Child> child_;
  base::Fd pidfd_;
};

struct Finished {
  int code = 0;
  std::string out;
  std::string err;
};

Finished run(const Launch& launch);

}  // namespace pinfold::test
