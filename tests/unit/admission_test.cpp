
#include "supervisor/calls/admission.hpp"

#include "tests/support/loop.hpp"

namespace pinfold::test {
namespace {

using supervisor::Admission;
using supervisor::Decision;
using supervisor::Job;

class Admitting : public ::testing::Test {
 protected:
  loop::Task<void> admit(Job& job) {
    const Admission::Decide decide = [&] { return admission.decide_command(job, request); };
    decision = co_await decide();
    co_await admission.get_approval(job, decision, decide, supervisor::Json::object());
    const auto plan = decision.plan;
    co_await Admission::get_turn(job, *plan->profile);
  }

  policy::Shared policy = policy_with("execute = \"confirm\"");
  ExecRequest request{.command = "true"};
  MemoryLog log;
  QuietClient client;
  supervisor::Registry registry;
  supervisor::Approvals approvals{log, policy};
  Admission admission{policy, {}, registry, approvals};
  supervisor::Queue queue{{.max_running = 2}};
  supervisor::Queue::Load load;
  Job first{queue, client, load, 0, nullptr};
  Job second{queue, client, load, 0, nullptr};
  Decision decision;
};

TEST_F(Admitting, NobodyIsAskedAboutWhatThePolicyAllowsOrDenies) {
  policy = policy_with("execute = \"deny\"");
  EXPECT_EQ(Started(admit(first)).error(), "POLICY_DENIED");
  policy = policy_with("execute = \"allow\"");
  EXPECT_EQ(Started(admit(first)).error(), "");
  EXPECT_TRUE(first.slot.running());
  EXPECT_TRUE(client.asked.empty());
}

TEST_F(Admitting, ACallGetsItsTurnOnlyOnceItIsApproved) {
  Started rejected(admit(first));
  client.answer("reject");
  EXPECT_EQ(rejected.error(), "USER_REJECTED");
  Started approved(admit(second));
  EXPECT_EQ(queue.running(), 0U);
  client.answer("approve");
  EXPECT_EQ(approved.error(), "");
  EXPECT_TRUE(second.slot.running());
  EXPECT_THAT(log.types, ::testing::ElementsAre("approval.request", "approval.answer", "approval.request",
                                                "approval.answer"));
}

TEST_F(Admitting, AReloadThatChangesWhatWouldHappenIsAskedAboutAgain) {
  Started admitting(admit(first));
  policy = policy_with("execute = \"confirm\"\npids = 9");
  client.answer("approve");
  ASSERT_EQ(client.asked.size(), 2U);
  EXPECT_EQ(client.asked[1]["limits"]["pids"], 9);
  policy = policy_with("\n\nexecute = \"confirm\"\npids = 9");
  client.answer("approve");
  EXPECT_EQ(admitting.error(), "");
  EXPECT_EQ(client.asked.size(), 2U);
}

TEST_F(Admitting, AReloadThatDeniesItOverridesTheApproval) {
  Started admitting(admit(first));
  policy = policy_with("execute = \"deny\"");
  client.answer("approve");
  EXPECT_EQ(admitting.error(), "POLICY_DENIED");
}

TEST_F(Admitting, ACancelledCallTakesNoTurn) {
  Started admitting(admit(first));
  first.cancel.request(Status::kCancelled);
  EXPECT_EQ(admitting.error(), "");
  EXPECT_EQ(queue.running(), 0U);
}

TEST_F(Admitting, AnApprovalThatExpiresInTheQueueIsARejection) {
  first.slot.ask_for_turn({});
  Started waiting(admit(second));
  client.answer("approve");
  EXPECT_FALSE(waiting.done());
  second.approved_until = loop::after(-1);
  first.slot.finish();
  EXPECT_EQ(waiting.error(), "USER_REJECTED");
}

}  // namespace

}  // namespace pinfold::test
