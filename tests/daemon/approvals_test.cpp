#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

std::string confirming(const std::string& more = "") {
  return "[profiles.p]\ncallers = [\"root\", 61002]\nworkspaces = \"%home%\"\nexecute = \"confirm\"\n" +
         more + "\n";
}

class Approval : public Served {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    serve({.policy = confirming()});
  }
  /// Waits for the question that follows `send`, and leaves it unanswered.
  int ask(const std::function<int()>& send) {
    wire->approval = nullptr;
    const std::size_t before = wire->questions.size() + wire->notifications.size();
    const int id = send();
    while (wire->questions.size() + wire->notifications.size() == before && !wire->answered(id))
      wire->receive();
    return id;
  }
  int ask(const Json& params) {
    return ask([&] { return start(params); });
  }
  void approve_last() { wire->answer(wire->last_question, {{"result", {{"decision", "approve"}}}}); }
  Json answer_as(uid_t uid, const Json& approval, const std::string& decision = "approve") {
    return Wire(connect_as(daemon->socket(), uid))
        .call("approval.answer", {{"approval", approval}, {"decision", decision}, {"reason", "not today"}});
  }
  Json listed_for(uid_t uid) {
    return Wire(connect_as(daemon->socket(), uid)).call("approval.list", Json::object())["approvals"];
  }
  [[nodiscard]] Json pending() const { return wire->notifications.back()["approval"]; }
};

TEST_F(Approval, TheHostIsShownWhatWillRunAndEachAnswerCoversOneCall) {
  daemon->reload(confirming("env.set.KEY = \"s3cret\""));
  EXPECT_EQ(out(exec({{"command", "echo $A"}, {"env", {{"A", "1"}}}})), "1\n");
  EXPECT_THAT(wire->questions.at(0).dump(), ::testing::AllOf(HasSubstr("KEY"), Not(HasSubstr("s3cret"))));
  EXPECT_THAT(
      wire->questions.at(0),
      has({{"command", "echo $A"}, {"env", {{"A", "1"}}}, {"workspace", workspace}, {"network", "none"}}));
  wire->approval = {{"result", {{"decision", "reject"}}}};
  EXPECT_THAT(exec("touch ran"), refused("USER_REJECTED"));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
  EXPECT_THAT(daemon->records("approval.answer"),
              ::testing::ElementsAre(has({{"decision", "approve"}}), has({{"decision", "reject"}})));
}

TEST_F(Approval, OnlyApproversAnswerAndNeverForTheirOwnCalls) {
  daemon->reload(confirming("approvers = [\"root\", 61001]"));
  const int id = ask(Json("echo ran"));
  EXPECT_TRUE(wire->questions.empty());
  EXPECT_EQ(listed_for(0), Json::array());
  EXPECT_EQ(listed_for(kBob), Json::array());
  EXPECT_THAT(listed_for(kAlice).at(0),
              has({{"approval", pending()}, {"command", "echo ran"}, {"caller", {{"uid", 0}}}}));
  EXPECT_THAT(answer_as(0, pending()), refused("POLICY_DENIED", "own call"));
  EXPECT_THAT(answer_as(kBob, pending()), refused("NOT_FOUND"));
  EXPECT_EQ(answer_as(kAlice, pending()), Json::object());
  const Json result = wire->wait(id);
  EXPECT_EQ(out(result), "ran\n");
  EXPECT_THAT(answer_as(kAlice, pending()), refused("NOT_FOUND"));
  EXPECT_THAT(daemon->audit({"show", result["id"]}).out, ::testing::ContainsRegex("approver.uid +61001"));
  EXPECT_THAT(Wire(connect_as(daemon->socket(), kAlice)).call("exec", {{"command", ":"}}),
              refused("POLICY_DENIED"));
}

TEST_F(Approval, TheCommandLineListsApprovesAndRejects) {
  daemon->reload(confirming("approvers = 61001"));
  const TempDir home;
  const std::string pinfold = install_programs(home);
  const auto approvals = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {pinfold, "approvals", "--socket", daemon->socket()});
    return run({.argv = words, .uid = kAlice});
  };
  int id = ask(Json("echo ok #\r\x1b[2K\xe2\x80\xae"));
  EXPECT_THAT(approvals({"list"}).out,
              ::testing::AllOf(HasSubstr(pending().get<std::string>()), HasSubstr(R"(echo ok #\x0d\x1b[2K)"),
                               Not(HasSubstr("\xe2\x80\xae"))));
  EXPECT_EQ(approvals({"approve", pending()}).code, 0);
  EXPECT_EQ(out(wire->wait(id)), "ok\n");
  id = ask(Json{{"command", ":"}, {"tty", true}});
  EXPECT_THAT(approvals({"list"}).out, ::testing::AllOf(::testing::ContainsRegex("tty +true"),
                                                        ::testing::ContainsRegex("writes +allow")));
  EXPECT_EQ(approvals({"reject", pending(), "--reason", "use staging"}).code, 0);
  EXPECT_THAT(wire->wait(id), refused("USER_REJECTED", "use staging"));
}

TEST_F(Approval, AQuestionExpiresOrGoesWithItsCall) {
  daemon->reload(confirming("approvers = 61001\napproval_timeout = 0.1"));
  EXPECT_THAT(wire->wait(ask(Json(":"))), refused("USER_REJECTED", "no answer"));
  EXPECT_THAT(answer_as(kAlice, pending()), refused("NOT_FOUND"));
  daemon->reload(confirming("approvers = 61001"));
  const int id = ask(Json(":"));
  wire->call("cancel", {{"request", id}});
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}, {"started", false}}));
  EXPECT_EQ(listed_for(kAlice), Json::array());
}

TEST_F(Approval, ThePolicyIsCheckedAgainAfterTheAnswer) {
  int id = ask(Json("touch ran"));
  daemon->reload(confirming(R"(rules = [{ prefix = "touch", action = "deny" }])"));
  approve_last();
  EXPECT_THAT(wire->wait(id), refused("POLICY_DENIED", "touch"));
  id = ask(Json("echo ran"));
  daemon->reload(confirming("network = \"host\""));
  ask([&] {
    approve_last();
    return id;
  });
  EXPECT_THAT(wire->questions.back(), has({{"command", "echo ran"}, {"network", "host"}}));
  approve_last();
  EXPECT_EQ(out(wire->wait(id)), "ran\n");
}

TEST_F(Approval, WaitingSpendsNoneOfTheTimeoutAndSurvivesAStop) {
  const std::string box = create();
  const int id = ask([&] { return start_in(box, {{"command", "echo ran"}, {"timeout_seconds", 2}}); });
  EXPECT_EQ(wire->call("sandbox.stop", {{"sandbox", box}})["state"], "stopped");
  ::usleep(2'100'000);
  approve_last();
  EXPECT_THAT(wire->wait(id), has({{"exit_code", 0}, {"generation", 2}}));
}

TEST_F(Approval, WritesAreConfirmedApartFromCommands) {
  daemon->reload(
      "[profiles.p]\ncallers = \"root\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\nwrites = \"confirm\"");
  const std::string box = create();
  EXPECT_EQ(exec_in(box, ":")["exit_code"], 0);
  EXPECT_EQ(wire->call("file.write", {{"sandbox", box}, {"path", "f"}, {"text", "one"}})["file_bytes"], 3);
  EXPECT_THAT(wire->questions,
              ::testing::ElementsAre(has({{"method", "file.write"}, {"path", "f"}, {"base64", "b25l"}})));
  wire->approval = {{"result", {{"decision", "reject"}}}};
  EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", "f"}, {"text", "two"}}),
              refused("USER_REJECTED"));
  EXPECT_EQ(read_text(workspace / "f"), "one");
}

}  // namespace
}  // namespace pinfold::test
