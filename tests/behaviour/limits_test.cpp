// Each probe is bounded by itself, and is also shown to pass under a wider limit.

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Limits : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (wire) NEEDS(has_cgroups(), "cgroups that the daemon can use");
  }

  /// Of the one sandbox that exists.
  pid_t init_pid() {
    if (GetParam().backend != "docker")
      return child_named(daemon->helper("pinfold-launcher"), "pinfold-init");
    return std::stoi(docker({"inspect", "--format={{.State.Pid}}", daemon->containers().at(0)}));
  }
};
ON_EVERY_BACKEND(Limits);

constexpr const char* kTake64M = "dd if=/dev/zero of=/dev/null bs=64M count=1 2>/dev/null";

Json with_memory(const std::string& command, int mebibytes) {
  return {{"command", command}, {"limits", {{"memory_bytes", mebibytes << 20}}}};
}

TEST_P(Limits, TheDefaultsAreEnforcedAndReported) {
  EXPECT_THAT(exec("true"), has({{"enforced", {{"cpus", 2}, {"memory_bytes", 1 << 30}, {"pids", 512}}},
                                 {"warnings", Json::array()}}));
}

TEST_P(Limits, MemoryKillsTheMainProcess) {
  const std::string hog = std::string("echo so far; exec ") + kTake64M;
  EXPECT_THAT(exec(with_memory(hog, 32)), has({{"status", "out_of_memory"},
                                               {"error_code", "COMMAND_OUT_OF_MEMORY"},
                                               {"exit_code", nullptr},
                                               {"limits_hit", {"memory"}},
                                               {"stdout", {{"text", "so far\n"}}}}));
  const Json roomy = exec(with_memory(hog, 128));
  EXPECT_THAT(roomy, has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
  EXPECT_GE(roomy["usage"]["peak_memory_bytes"], 64 << 20);
  EXPECT_LT(exec("true")["usage"]["peak_memory_bytes"], 32 << 20);
}

TEST_P(Limits, MemoryKillingOnlyAChildIsAHitAndNoStatus) {
  const Json result = exec(with_memory(std::string(kTake64M) + "; exit 0", 32));
  EXPECT_THAT(result, has({{"status", "exited"}, {"exit_code", 0}, {"limits_hit", {"memory"}}}));
  EXPECT_THAT(result["body"].get<std::string>(), HasSubstr("Limit hit: memory (32 MiB)"));
}

TEST_P(Limits, MemoryCountsUseAndNotAddressSpace) {
  EXPECT_THAT(exec(with_memory("python3 -c 'import mmap; mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, 1)'", 64)),
              has({{"exit_code", 0}}));
}

TEST_P(Limits, SwapIsClosedAndCommandsAreKilledBeforeInit) {
  const int id = start_and_await_ready({{"command", "cat /proc/self/oom_score_adj; touch ready; cat"},
                                        {"stdin_open", true},
                                        {"limits", {{"memory_bytes", 32 << 20}}}});
  const pid_t init = init_pid();
  std::string settings;
  for (const fs::path& group : cgroups_of(init)) {
    settings += read_text(group / "memory.memsw.limit_in_bytes") + read_text(group / "memory.swap.max");
  }
  EXPECT_THAT(settings, ::testing::AnyOf("33554432\n", "0\n"));
  EXPECT_TRUE(
      eventually([&] { return read_text("/proc/" + std::to_string(init) + "/oom_score_adj") != "1000\n"; }));
  wire->call("cancel", {{"request", id}});
  EXPECT_EQ(out(wire->wait(id)), "1000\n");
}

TEST_P(Limits, PidsCountsExactlyTheCommandsProcesses) {
  const std::string nine_children = "for i in 1 2 3 4 5 6 7 8 9; do sleep 30 & done";
  EXPECT_THAT(exec({{"command", nine_children}, {"limits", {{"pids", 9}}}}), has({{"limits_hit", {"pids"}}}));
  EXPECT_THAT(exec({{"command", nine_children}, {"limits", {{"pids", 10}}}}),
              has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
}

TEST_P(Limits, OrphansAreReapedAndDoNotUseUpPids) {
  EXPECT_THAT(
      exec({{"command", "for i in $(seq 60); do (true &); sleep 0.005; done"}, {"limits", {{"pids", 30}}}}),
      has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
}

TEST_P(Limits, CpuTimeIsHeldToTheQuota) {
  // It spends a fixed amount of CPU time, which a busy host can only make take longer.
  const Json result = exec({{"argv", {"python3", "-c", "import time\nwhile time.process_time() < 0.3: pass"}},
                            {"limits", {{"cpus", 0.2}}}});
  EXPECT_GE(result["usage"]["cpu_seconds"], 0.29);
  EXPECT_GE(result["duration_seconds"], 1.2);
}

TEST_P(Limits, AFileCannotOutgrowItsLimit) {
  const Json limits{{"file_bytes", 4096}};
  // Natively, root may raise it.
  const std::string raise =
      GetParam().backend == "native" && daemon->uid() == 0 ? "" : "ulimit -f unlimited; ";
  EXPECT_THAT(exec({{"command", raise + "exec head -c 9000 /dev/zero >big"}, {"limits", limits}}),
              has({{"limits_hit", {"file_size"}}, {"enforced", limits}}));
  EXPECT_EQ(fs::file_size(workspace / "big"), 4096U);
  EXPECT_EQ(wire->call("file.write", {{"sandbox", create({{"limits", limits}})},
                                      {"path", "big"},
                                      {"text", std::string(9000, 'a')}})["os_error"],
            "EFBIG");
  EXPECT_EQ(exec("head -c 9000 /dev/zero >big")["exit_code"], 0);
}

TEST_P(Limits, ASandboxesCgroupIsRemovedAfterIt) {
  const int id = start_and_await_ready("touch ready; " + unique_sleep());
  const std::vector<fs::path> groups = cgroups_of(init_pid());
  ASSERT_TRUE(!groups.empty() && fs::exists(groups[0]));
  wire->call("cancel", {{"request", id}});
  for (const fs::path& group : groups) EXPECT_TRUE(eventually([&] { return !fs::exists(group); })) << group;
}

}  // namespace
}  // namespace pinfold::test
