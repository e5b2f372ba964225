// What a reviewer reads of change sets and snapshots.
#include <fmt/format.h>

#include "base/sha256.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::ElementsAre;

class ReviewOfChanges : public Served {
 protected:
  void SetUp() override {
    serve({.policy = R"([profiles.p]
callers = "$self"
workspaces = "%home%"
execute = "allow"
change_rules = [{ paths = "ask", action = "confirm" }, { paths = "never", action = "deny" }])"});
  }

  std::string set_of(const std::string& command) { return exec(command)["changes"]["id"]; }
  std::vector<Json> listed(std::vector<std::string> words = {}) {
    words.insert(words.begin(), {"list", "--json"});
    return json_lines(daemon->audit(words).out);
  }
};

TEST_F(ReviewOfChanges, EachApplyAndUndoIsOneCallWithItsOutcomeAndApprover) {
  const std::string applied = set_of("echo one >ask");
  wire->call("changes.undo", {{"changes", applied}});
  const std::string held = set_of("touch never");
  wire->call("changes.discard", {{"changes", held}});
  EXPECT_THAT(listed({"--status", "applied", "--status", "undone", "--status", "refused"}),
              ElementsAre(has({{"type", "changes.apply"}, {"status", "applied"}, {"decision", "approve"}}),
                          has({{"type", "changes.undo"}, {"status", "undone"}, {"changes", applied}}),
                          has({{"method", "changes.apply"}, {"status", "refused"}, {"changes", held}})));
  const std::string table = daemon->audit({"list", "--all"}).out;
  EXPECT_THAT(
      table, HasSubstr(fmt::format("changes.create {:.12}, 1 file in {}: ask", applied, workspace.native())));
  EXPECT_THAT(table, HasSubstr(fmt::format("changes.apply {:.12}, 1 file", applied)));
  EXPECT_THAT(table, HasSubstr("exited 0, staged"));

  const std::string shown = daemon->audit({"show", applied.substr(0, 12)}).out;
  for (const std::string& part : {std::string("echo one >ask"), std::string("changes.undo"),
                                  "added file ask (none to " + base::sha256_of("one\n")})
    EXPECT_THAT(shown, HasSubstr(part));
  EXPECT_THAT(shown, Not(HasSubstr("touch never")));
  EXPECT_THAT(daemon->audit({"report"}).out, HasSubstr("added file never"));

  std::vector<Json> events = json_lines(daemon->audit({"export"}).out);
  std::erase_if(
      events, [](const Json& event) { return event["class_uid"] != 1001 || event["file"]["type_id"] != 2; });
  EXPECT_THAT(
      events,
      ElementsAre(has({{"activity_name", "changes.create"}, {"metadata", {{"correlation_uid", applied}}}}),
                  has({{"type_uid", 100103}, {"status_code", "applied"}, {"file", {{"path", workspace}}}}),
                  has({{"status_code", "undone"}}), has({{"activity_name", "changes.create"}}),
                  has({{"status_id", 2}, {"status_code", "POLICY_DENIED"}}),
                  has({{"activity_name", "changes.discard"}})));
}

TEST_F(ReviewOfChanges, AnApplyThatHasNoResultIsNotShownAsDone) {
  set_of("touch a");
  daemon->stop();
  const fs::path file = log_files_in(daemon->state()).back();
  const std::string text = read_text(file);
  write_text(file, text.substr(0, text.rfind('\n', text.find("changes.result")) + 1));
  EXPECT_THAT(listed({"--status", "outcome_unknown"}), ElementsAre(has({{"type", "changes.apply"}})));
}

TEST_F(ReviewOfChanges, ASnapshotsIdFindsAllThatWasDoneWithIt) {
  const std::string box = create({{"workspace", nullptr}});
  const std::string snapshot = wire->call("sandbox.snapshot", {{"sandbox", box}})["snapshot"];
  wire->call("sandbox.restore", {{"sandbox", box}, {"snapshot", snapshot}});
  wire->call("sandbox.create", {{"snapshot", snapshot}});
  wire->call("snapshot.delete", {{"snapshot", snapshot}});
  EXPECT_THAT(json_lines(daemon->audit({"show", "--json", snapshot}).out),
              ElementsAre(has({{"type", "sandbox.snapshot"}}), has({{"type", "sandbox.restore"}}),
                          has({{"type", "sandbox.create"}}), has({{"type", "snapshot.delete"}})));
  EXPECT_THAT(daemon->audit({"list", "--all"}).out, HasSubstr("snapshot.delete " + snapshot));
}

}  // namespace
}  // namespace pinfold::test
