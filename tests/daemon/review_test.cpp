// What a reviewer reads: listings, exports and the page.
#include <fmt/format.h>

#include "base/files.hpp"
#include "base/utf8.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

constexpr const char* kHostile =
    "=cmd|\"a,b\"\x1b[2J\r\n</code></script><img src=x onerror=\"document.title='owned'\">\xe2\x80\xae";

class Review : public Served {
 protected:
  void SetUp() override {
    serve();
    first = exec({{"command", "echo Alpha"}, {"labels", {{"run", "1"}}}})["id"];
    exec({{"argv", {"false"}}, {"backend", "native"}});
    exec({{"command", "sleep 9"}, {"timeout_seconds", 0.01}});
    exec({{"command", kHostile}, {"profile", "none"}, {"labels", {{kHostile, kHostile}}}});
  }
  std::vector<std::string> statuses(std::vector<std::string> filters) {
    filters.insert(filters.begin(), {"list", "--json"});
    std::vector<std::string> found;
    for (const Json& entry : json_lines(daemon->audit(filters).out)) found.push_back(entry["status"]);
    return found;
  }
  /// The page as Chromium has it, once its script has run.
  std::string rendered(const std::string& fragment) {
    const fs::path page = daemon->home().path() / "report.html";
    EXPECT_LE(daemon->audit({"report", "-o", page}).code, 1);
    return run({.argv = {kChromium, "--headless", "--no-sandbox", "--disable-gpu",
                         "--disable-background-networking", "--disable-component-update",
                         "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom",
                         "file://" + page.native() + fragment},
                .env = {"HOME=" + workspace.native()}})
        .out;
  }
  static constexpr const char* kChromium = "/usr/bin/chromium";

  std::string first;
};

TEST_F(Review, ListFiltersByEachOfItsOptions) {
  using Names = std::vector<std::string>;
  const Names all{"exited", "exited", "timed_out", "refused"};
  EXPECT_EQ(statuses({"--since", "1h", "--caller", std::to_string(::geteuid())}), all);
  for (const Names& none : {Names{"--until", "1h"},
                            {"--since", "2999-01-01T00:00+01:00"},
                            {"--caller", "61001"},
                            {"--label", "run=2"}})
    EXPECT_EQ(statuses(none), Names{}) << none[0];
  for (const Names& one : {Names{"--backend", "native"}, {"--label", "run=1"}, {"--text", "alpha"}})
    EXPECT_EQ(statuses(one), Names{"exited"}) << one[0];
  EXPECT_EQ(statuses({"--status", "refused", "--status", "limit_hit"}), (Names{"timed_out", "refused"}));
  EXPECT_THAT(daemon->audit({"list", "--since", "2026"}).err, HasSubstr("--since"));
}

TEST_F(Review, ShowMergesACallsRecords) {
  EXPECT_THAT(daemon->audit({"show", first.substr(0, 12)}).out,
              ::testing::ContainsRegex("command +echo Alpha.*exit_code +0.*enforced.network +none"));
  EXPECT_EQ(daemon->audit({"show", "ffffffffffff"}).code, 1);
}

TEST_F(Review, FollowAddsEachCallAsItEnds) {
  const Process follower({{program(), "audit", "list", "--follow", "--state-dir", daemon->state()}});
  ASSERT_TRUE(eventually([&] { return follower.out().find("refused") != std::string::npos; }));
  exec("echo later");
  EXPECT_TRUE(eventually([&] { return follower.out().find("echo later") != std::string::npos; }));
}

TEST_F(Review, CommandTextStaysTextInATerminalAndASpreadsheet) {
  const std::string id = daemon->records("refusal").at(0)["id"];
  for (const std::string& text :
       {daemon->audit({"list"}).out, daemon->audit({"show", id}).out, daemon->audit({"list", "--json"}).out,
        read_text(log_files_in(daemon->state()).at(0))}) {
    EXPECT_THAT(text, HasSubstr("[2J"));
    EXPECT_EQ(text.find_first_of("\x1b\r\xe2"), std::string::npos);
  }
  const Finished parsed = run({.argv = {"/usr/bin/python3", "-c",
                                        "import csv,sys\nfor row in csv.DictReader(sys.stdin): "
                                        "print(row['status'], row['command'][:19])"},
                               .input = daemon->audit({"list", "--format", "csv"}).out});
  EXPECT_EQ(parsed.out,
            "exited echo Alpha\nexited false\ntimed_out sleep 9\nrefused '=cmd|\"a,b\"\\x1b[2J\\\n");
}

TEST_F(Review, TheExportIsOcsfProcessActivity) {
  const std::vector<Json> events = json_lines(daemon->audit({"export"}).out);
  ASSERT_EQ(events.size(), 7U);
  EXPECT_THAT(events[0], has({{"class_uid", 1007},
                              {"type_uid", 100701},
                              {"process", {{"uid", first}, {"cmd_line", "echo Alpha"}}},
                              {"actor", {{"process", {{"pid", ::getpid()}}}}}}));
  EXPECT_THAT(events[3], has({{"type_uid", 100702}, {"exit_code", 1}, {"status_id", 2}}));
  EXPECT_THAT(
      events[6],
      has({{"activity_id", 1}, {"status_code", "POLICY_DENIED"}, {"process", {{"cmd_line", kHostile}}}}));
}

TEST_F(Review, TheExportHasNoStringLongerThanOcsfAllows) {
  constexpr std::size_t kMaxChars = 65'535;
  const std::string fits = ": \u00e9" + std::string(kMaxChars - 3, 'x');
  exec(fits);
  exec({{"argv", {"true", fits}}});
  const std::vector<Json> events = json_lines(daemon->audit({"export"}).out);
  ASSERT_EQ(events.size(), 11U);
  EXPECT_TRUE(events[7]["process"]["cmd_line"] == fits);
  EXPECT_TRUE(events[9]["process"]["cmd_line"].get<std::string>().ends_with(" bytes]"));
  for (const Json& value : Json(events).flatten())
    EXPECT_LE(value.is_string() ? base::count_chars(value.get<std::string>()) : 0, kMaxChars);
}

TEST_F(Review, ThePageRendersFiltersAndKeepsTextAsText) {
  NEEDS(fs::exists(kChromium), "Chromium");
  const std::string page = rendered("#status=refused");
  EXPECT_THAT(page, ::testing::AllOf(HasSubstr("<title>Pinfold execution log"), HasSubstr("<h2>Intact"),
                                     HasSubstr("<rect"), HasSubstr("&lt;img src=x"),
                                     HasSubstr("<output>1 of 2</output>"), HasSubstr("<output>0 of "),
                                     Not(HasSubstr("<img"))));
  EXPECT_THAT(page, Not(HasSubstr("sleep 9")));
  EXPECT_THAT(rendered(""), ::testing::AllOf(HasSubstr("sleep 9"), HasSubstr("echo Alpha")));
  const fs::path file = log_files_in(daemon->state()).at(0);
  daemon->stop();
  std::string text = read_text(file);
  write_text(file, text.replace(text.find("Alpha"), 5, "Omega"));
  EXPECT_THAT(rendered(""), ::testing::AllOf(HasSubstr("<h2>DAMAGED"), HasSubstr("<output>2 of 2</output>")));
}

}  // namespace
}  // namespace pinfold::test
