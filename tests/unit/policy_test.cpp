#include <algorithm>

#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "tests/support/host.hpp"
#include "tests/support/property.hpp"

namespace pinfold::test {
namespace {

using policy::Deadline;

class Decide : public ::testing::Test {
 protected:
  policy::Plan plan(ExecRequest request, std::uint32_t uid = 7) {
    request.command = "true";
    return policy::decide(std::make_shared<policy::Policy>(rules), unavailable, {.uid = uid},
                          std::move(request));
  }

  std::string refusal(const ExecRequest& request, std::uint32_t uid = 7) {
    try {
      plan(request, uid);
    } catch (const Error& error) {
      return std::string(name_of(error.code())) + " " + error.what();
    }
    return "allowed";
  }

  policy::Policy rules = policy::built_in_policy(7);
  policy::Unavailable unavailable;
};

TEST(Deadline, IsTheEarliestOfItsSourcesAndSaysWhich) {
  for_all([] {
    const auto some_seconds = [](int least) {
      return *rc::gen::arbitrary<bool>()
                 ? std::optional<double>(*rc::gen::resize(100, rc::gen::inRange(least, 9)))
                 : std::nullopt;
    };
    const policy::Limit<double> rule{some_seconds(1).value_or(5), some_seconds(1)};
    const auto asked = some_seconds(1);
    const auto sandbox = some_seconds(1);
    const auto task = some_seconds(-2);
    std::vector<std::pair<double, DeadlineSource>> all;
    if (asked) all.emplace_back(*asked, DeadlineSource::kRequest);
    if (sandbox) all.emplace_back(*sandbox, DeadlineSource::kSandbox);
    if (all.empty()) all.emplace_back(rule.default_value, DeadlineSource::kPolicy);
    if (rule.ceiling) all.emplace_back(*rule.ceiling, DeadlineSource::kPolicy);
    if (task) all.emplace_back(*task, DeadlineSource::kDeadlineUnix);

    const Deadline deadline = policy::earliest(policy::combine_timeouts(rule, sandbox, asked), task);
    RC_ASSERT(deadline.seconds == std::ranges::min(all).first);
    RC_ASSERT(std::ranges::count(all, std::pair(deadline.seconds, deadline.source)) > 0);
  });
}

TEST_F(Decide, FillsInTheDefaults) {
  const policy::Plan made = plan({});
  EXPECT_EQ(made.backend, Backend::kNamespace);
  EXPECT_EQ(made.network, Network::kNone);
  EXPECT_EQ(made.limits.cpus, 2);
  EXPECT_EQ(made.limits.memory_bytes, 1U << 30);
  EXPECT_EQ(made.limits.disk_bytes, std::uint64_t{10} << 30);
  EXPECT_EQ(made.limits.pids, 512U);
  EXPECT_EQ(made.timeout.seconds, 120);
  EXPECT_FALSE(made.confirm);
}

TEST_F(Decide, AdmitsOnlyTheOwnerAndKnownProfiles) {
  EXPECT_EQ(refusal({.profile = "default"}), "allowed");
  EXPECT_THAT(refusal({}, 0), HasSubstr("POLICY_DENIED"));
  EXPECT_THAT(refusal({.profile = "other"}),
              HasSubstr("POLICY_DENIED the policy gives uid 7 no profile named 'other'"));
}

TEST_F(Decide, RefusesALimitAboveItsCeilingButCutsATimeout) {
  EXPECT_EQ(plan({.limits = {.pids = 9000}}).limits.pids, 9000U);
  rules.profiles[0].pids.ceiling = 600;
  rules.profiles[0].timeout_seconds.ceiling = 200;
  EXPECT_EQ(refusal({.limits = {.pids = 600}}), "allowed");
  EXPECT_THAT(refusal({.limits = {.pids = 601}}), HasSubstr("POLICY_DENIED limits.pids is 601"));
  EXPECT_EQ(plan({.timeout_seconds = 300}).timeout.seconds, 200);
}

TEST_F(Decide, DropsOnlyADefaultLimitThatTheHostCannotEnforce) {
  unavailable.memory = "no cgroup";
  EXPECT_FALSE(plan({}).limits.memory_bytes);
  EXPECT_THAT(plan({}).warnings, ::testing::ElementsAre(HasSubstr("no cgroup")));
  EXPECT_THAT(refusal({.limits = {.memory_bytes = 1 << 30}}), HasSubstr("COMMAND_UNAVAILABLE"));
  rules.profiles[0].memory_bytes.named = true;
  EXPECT_THAT(refusal({}), HasSubstr("COMMAND_UNAVAILABLE"));
}

TEST_F(Decide, RefusesWhatNativeCannotEnforce) {
  EXPECT_TRUE(plan({.backend = Backend::kNative}).confirm);
  EXPECT_THAT(refusal({.backend = Backend::kNative, .network = Network::kNone}), HasSubstr("network"));
  EXPECT_THAT(refusal({.backend = Backend::kNative, .read_only_paths = {"/a"}}),
              HasSubstr("read_only_paths"));
  EXPECT_THAT(refusal({.backend = Backend::kNative, .limits = {.scratch_bytes = 4096}}),
              HasSubstr("scratch"));
  rules.profiles[0].network = {Network::kNone, Network::kNone, true};
  EXPECT_THAT(refusal({.backend = Backend::kNative}), HasSubstr("native back end cannot enforce"));
}

}  // namespace
}  // namespace pinfold::test
