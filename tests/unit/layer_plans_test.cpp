// What a plan says of disk, scratch and the workspace's mode.
#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "tests/support/host.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::test {
namespace {

class LayerPlans : public ::testing::Test {
 protected:
  static constexpr const char* kRule = "change_rules = { paths = 'a', action = 'deny' }";

  /// The keys start at line 6.
  static policy::Shared policy_with(const std::string& keys) {
    const std::string start =
        "[profiles.p]\ncallers = 'ann'\nexecute = 'allow'\nworkspaces = '/srv'\n"
        "backends = ['namespace', 'docker', 'native']\n";
    return std::make_shared<policy::Policy>(parse_on_paper(start + keys).policy.value());
  }

  static std::string outcome_of(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return std::string(name_of(error.code())) + " " + error.what();
    }
    return "allowed";
  }

  [[nodiscard]] policy::Plan plan(const std::string& keys, const SandboxRequest& request) const {
    return policy::decide_sandbox(policy_with(keys), unavailable, ann, request);
  }

  [[nodiscard]] std::string outcome(const std::string& keys, const SandboxRequest& request) const {
    return outcome_of([&] { (void)plan(keys, request); });
  }

  [[nodiscard]] std::string after_reload(const policy::Plan& sandbox, const std::string& keys) const {
    return outcome_of([&] { policy::decide_use(policy_with(keys), ann, sandbox); });
  }

  policy::Unavailable unavailable;
  const policy::Caller ann{.uid = 1000};
  const SandboxRequest direct{.workspace = "/srv/a", .workspace_mode = WorkspaceMode::kDirect};
  const SandboxRequest tracked{.workspace = "/srv/a", .workspace_mode = WorkspaceMode::kTracked};
  const SandboxRequest staged{.workspace = "/srv/a", .workspace_mode = WorkspaceMode::kStaged};
};

TEST_F(LayerPlans, ScratchIsOnDiskUnlessItsSizeIsNamed) {
  EXPECT_TRUE(plan("", {}).scratch_on_disk());
  EXPECT_EQ(plan("", {}).limits.disk_bytes, std::uint64_t{10} << 30);
  EXPECT_FALSE(plan("scratch = '1MiB'", {}).scratch_on_disk());
  EXPECT_FALSE(plan("", {.limits = {.scratch_bytes = 4096}}).scratch_on_disk());
}

TEST_F(LayerPlans, AFileThatLeavesDiskOutHasTheDefaultAsItsCeilingAndTheBuiltInPolicyHasNone) {
  const SandboxRequest large{.limits = {.disk_bytes = std::uint64_t{11} << 30}};
  EXPECT_THAT(outcome("", large), HasSubstr("POLICY_DENIED limits.disk_bytes is"));
  EXPECT_EQ(outcome("disk = { max = 'unlimited' }", large), "allowed");
  const auto built_in = std::make_shared<policy::Policy>(policy::built_in_policy(ann.uid));
  EXPECT_EQ(policy::decide_sandbox(built_in, {}, ann, large).limits.disk_bytes, large.limits.disk_bytes);
  EXPECT_THAT(outcome("", {.limits = {.disk_bytes = 0}}), HasSubstr("INVALID_REQUEST limits.disk_bytes"));
}

TEST_F(LayerPlans, AProfilesModeIsTheDefaultAndTheFloor) {
  EXPECT_FALSE(plan("", {.workspace = "/srv/a"}).staged());
  EXPECT_EQ(plan(kRule, {}).workspace_mode, WorkspaceMode::kTracked);
  EXPECT_EQ(outcome(kRule, staged), "allowed");
  EXPECT_THAT(outcome(kRule, direct),
              HasSubstr("(change_rules, line 6) does not allow workspace_mode 'direct'"));
  EXPECT_THAT(outcome("workspace_mode = 'staged'", tracked), HasSubstr("POLICY_DENIED"));
}

TEST_F(LayerPlans, NativeHasNoLayers) {
  const auto native = [](SandboxRequest request) {
    request.backend = Backend::kNative;
    return request;
  };
  EXPECT_FALSE(plan("", native(direct)).limits.disk_bytes);
  EXPECT_THAT(outcome("", native(staged)),
              HasSubstr("cannot give workspace_mode 'staged': use the namespace"));
  EXPECT_THAT(outcome("", native({.limits = {.disk_bytes = 1 << 20}})), HasSubstr("cannot give limits.disk"));
  for (const char* keys : {kRule, "workspace_mode = 'tracked'", "disk = '1G'"})
    EXPECT_THAT(outcome(keys, native({})), HasSubstr("line 6) sets what the native back end cannot enforce"));
}

TEST_F(LayerPlans, WithoutLayersOnlyWhatWasNotNamedGivesWay) {
  unavailable.layers = unavailable.container_layers = "no overlay";
  for (const Backend backend : {Backend::kNamespace, Backend::kDocker}) {
    const policy::Plan made = plan(kRule, {.backend = backend});
    EXPECT_FALSE(made.limits.disk_bytes);
    EXPECT_EQ(made.limits.scratch_bytes, 512U << 20);
    EXPECT_THAT(made.warnings, ::testing::ElementsAre("limits.disk_bytes is not enforced: no overlay"));
  }
  EXPECT_EQ(outcome("", tracked), "COMMAND_UNAVAILABLE workspace_mode 'tracked' cannot be given: no overlay");
  EXPECT_THAT(outcome("disk = '1G'", {}), HasSubstr("limits.disk_bytes cannot be enforced: no overlay"));
}

TEST_F(LayerPlans, AUsersContainersHaveScratchInMemoryWithNoWarning) {
  unavailable.container_layers = "needs root";
  SandboxRequest request{.backend = Backend::kDocker, .workspace = "/srv/a"};
  EXPECT_FALSE(plan("", request).scratch_on_disk());
  EXPECT_THAT(plan("", request).warnings, ::testing::IsEmpty());
  EXPECT_FALSE(plan("", request).limits.scratch_bytes);
  EXPECT_EQ(after_reload(plan("", request), ""), "allowed");
  EXPECT_THAT(after_reload(plan("", request), "scratch = '1M'"), HasSubstr("(scratch, line 6)"));
  EXPECT_THAT(outcome(kRule, request), HasSubstr("needs root"));
  request.limits.disk_bytes = 1 << 20;
  EXPECT_THAT(outcome("", request), HasSubstr("needs root"));
  EXPECT_EQ(outcome("", staged), "allowed");
}

TEST_F(LayerPlans, ANamedDiskLimitSaysThatItDoesNotHoldAContainersRoot) {
  const SandboxRequest container{.backend = Backend::kDocker};
  EXPECT_THAT(plan("other_users = 'docker'\ndisk = '1G'", container).warnings,
              ::testing::ElementsAre(HasSubstr("a container's root")));
  EXPECT_THAT(plan("disk = '1G'", container).warnings, ::testing::IsEmpty());
}

TEST_F(LayerPlans, ANewPolicyRefusesOnlyTheSandboxesThatItWouldNotMake) {
  for (const char* keys : {kRule, "workspace_mode = 'tracked'"}) {
    EXPECT_THAT(after_reload(plan("", direct), keys), HasSubstr("does not allow workspace_mode 'direct'"));
    EXPECT_EQ(after_reload(plan("", tracked), keys), "allowed");
    EXPECT_EQ(after_reload(plan("", {}), keys), "allowed");
  }
  EXPECT_THAT(after_reload(plan("", {}), "disk = '1G'"), HasSubstr("above the ceiling"));
  EXPECT_EQ(after_reload(plan("", {}), "disk = '20G'"), "allowed");
  EXPECT_THAT(after_reload(plan("", {}), "scratch = '1M'"), HasSubstr("in memory"));
  EXPECT_EQ(after_reload(plan("scratch = '1M'", {}), ""), "allowed");
  unavailable.layers = "no overlay";
  EXPECT_EQ(after_reload(plan("", direct), ""), "allowed");
  EXPECT_THAT(after_reload(plan("", direct), "disk = '20G'"), HasSubstr("built without it"));
}

TEST_F(LayerPlans, AStagedSandboxThatWasBuiltReadOnlyStaysSo) {
  const auto writes_after = [&](const std::string& keys) {
    return policy::decide_use(policy_with(""), ann, plan(keys, staged)).effective_writes();
  };
  EXPECT_EQ(writes_after("writes = 'deny'"), Writes::kDeny);
  EXPECT_EQ(writes_after(""), Writes::kAllow);
}

TEST_F(LayerPlans, ARescueCanOnlyReadAndDoesSoUnderAnyPolicy) {
  const auto nobody = std::make_shared<policy::Policy>();
  SandboxRequest was = staged;
  was.backend = Backend::kNamespace;
  was.image = "any";
  was.user = "root";
  was.network = Network::kHost;
  was.env = {{"A", "b"}};
  const policy::Plan rescue = policy::decide_rescue(nobody, {}, ann, was);
  EXPECT_TRUE(rescue.rescue && rescue.lasting && rescue.other_users && rescue.scratch_on_disk());
  EXPECT_TRUE(!rescue.request.workspace && rescue.request.env.empty() && rescue.network == Network::kNone);
  EXPECT_EQ(policy::decide_read(nobody, ann, rescue, {}, {}).request.user, "root");
  EXPECT_EQ(policy::decide_read(nobody, ann, rescue, {}, "other").request.user, "other");
  const auto anything = std::make_shared<policy::Policy>(policy::built_in_policy(ann.uid));
  EXPECT_THAT(outcome_of([&] { policy::decide_write(anything, ann, rescue, {}, {}); }), HasSubstr("denies"));
  EXPECT_THAT(outcome_of([&] { policy::decide_within(anything, ann, rescue, {}, {.command = "true"}); }),
              HasSubstr("denies"));

  was.backend = Backend::kDocker;
  const policy::Plan of_container = policy::decide_rescue(nobody, {}, ann, was);
  EXPECT_TRUE(of_container.backend == Backend::kNamespace && !of_container.image);
  EXPECT_FALSE(policy::decide_read(nobody, ann, of_container, {}, "root").request.user);
}

}  // namespace
}  // namespace pinfold::test
