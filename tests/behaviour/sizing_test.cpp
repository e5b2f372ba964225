// Runtimes size their heaps and pools by what they can see of their limits.
#include <sched.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Sizing : public OnHosts {
 protected:
  static bool has_several_cores() {
    cpu_set_t own{};
    return ::sched_getaffinity(0, sizeof own, &own) == 0 && CPU_COUNT(&own) > 1;
  }
};
ON_HOSTS(Sizing, Host{"namespace"}, Host{"namespace", true}, Host{"docker"});

using SizingOnTheHostsSystem = Sizing;
ON_NAMESPACE(SizingOnTheHostsSystem);

TEST_P(Sizing, ACommandHasAsManyCoresAsItsQuotaCanUse) {
  NEEDS(has_several_cores(), "two cores");
  EXPECT_EQ(out(exec({{"command", "nproc"}, {"limits", {{"cpus", 0.5}}}})), "1\n");
  EXPECT_EQ(out(exec({{"command", "nproc"}, {"limits", {{"cpus", 1.5}}}})), "2\n");
}

TEST_P(Sizing, TheMemoryLimitCanBeReadAndNotChanged) {
  const char* script = R"(cd /sys/fs/cgroup; for f in memory.max memory/memory.limit_in_bytes; do
test -e $f && { echo 999999999 >$f; cat $f; }; done; mkdir new memory/new; find . -mindepth 2 -type d; ls -d new)";
  EXPECT_EQ(out(exec({{"command", script}, {"limits", {{"memory_bytes", 64 << 20}}}})), "67108864\n");
}

TEST_P(SizingOnTheHostsSystem, SandboxesGetDifferentCores) {
  NEEDS(has_several_cores(), "two cores");
  const Json one_core{{"limits", {{"cpus", 1}}}};
  const std::string first = create(one_core);
  const std::string look = "grep Cpus_allowed_list /proc/self/status";
  exec({{"command", "true"}, {"limits", {{"cpus", 1}}}});
  EXPECT_NE(out(exec_in(create(one_core), look)), out(exec_in(first, look)));
}

TEST_P(SizingOnTheHostsSystem, JavaNodeAndPythonSeeTheirLimits) {
  NEEDS(fs::exists("/usr/bin/java"), "Java");
  const char* script = R"sh(java -XX:+PrintFlagsFinal -version | awk '$2 == "MaxHeapSize" { print $4 }'
node -p 'v8.getHeapStatistics().heap_size_limit < 2 ** 30'; python3 -c 'import os; print(os.cpu_count())')sh";
  EXPECT_EQ(out(exec({{"command", script}, {"limits", {{"cpus", 1}}}})), "268435456\ntrue\n1\n");
}

}  // namespace
}  // namespace pinfold::test
