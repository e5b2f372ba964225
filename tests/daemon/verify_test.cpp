// `pinfold audit verify`, on a real log that is then tampered with.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "audit/key.hpp"
#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Verify : public Served {
 protected:
  void SetUp() override {
    serve();
    for (int index = 0; index < 4; ++index) exec(fmt::format("echo {}", index));
    daemon->stop();
    early_ = read_lines().size();
    daemon->start();
    daemon->connect().call("exec", {{"command", "echo late"}});
    daemon->stop();
    lines = read_lines();
    write_text(kept("key"), daemon->audit({"key"}).out);
    write_text(kept("checkpoint"), daemon->audit({"checkpoint"}).out);
  }
  std::string verdict(bool with_evidence = false) {
    write_text(file(), fmt::format("{}\n", fmt::join(lines, "\n")));
    const Finished done =
        with_evidence ? daemon->audit({"verify", "--key", kept("key"), "--checkpoint", kept("checkpoint")})
                      : daemon->audit({"verify"});
    EXPECT_EQ(done.code, done.out.starts_with("Intact") ? 0 : 1) << done.err;
    return done.out;
  }
  /// Mends every hash, and with a secret every signature too.
  void rechain(const std::string& secret = "") {
    std::string prev(64, '0');
    for (std::string& line : lines) {
      audit::Record record = audit::parse_record(line).value();
      record.prev = prev;
      const std::string signature = secret.empty() ? "" : audit::Key::from_secret(secret).sign(record);
      if (record.type == "checkpoint" && !secret.empty()) record.members = signature;
      line = audit::format_record(record);
      line.pop_back();
      prev = Json::parse(line)["hash"];
    }
  }
  /// Returns the record's number.
  std::size_t edit_a_command() {
    const auto line = std::ranges::find_if(
        lines, [](const std::string& text) { return text.find("echo 2") != std::string::npos; });
    line->replace(line->find("echo 2"), 6, "echo 7");
    return static_cast<std::size_t>(line - lines.begin()) + 1;
  }
  void cut_the_last_run() { lines.resize(early_); }
  static auto damaged_at(std::size_t seq) {
    return ::testing::StartsWith(fmt::format("DAMAGED at record {} ", seq));
  }
  static auto intact() { return ::testing::StartsWith("Intact"); }

  std::vector<std::string> lines;

 private:
  [[nodiscard]] fs::path file() const { return log_files_in(daemon->state()).at(0); }
  [[nodiscard]] fs::path kept(const std::string& name) const { return daemon->home().path() / name; }
  [[nodiscard]] std::vector<std::string> read_lines() const { return base::split(read_text(file()), '\n'); }

  std::size_t early_ = 0;
};

TEST_F(Verify, NamesTheFirstRecordThatWasEditedRemovedMovedOrInserted) {
  EXPECT_THAT(verdict(true), intact());
  const std::vector<std::string> whole = lines;
  for (std::size_t index = 0; index + 1 < whole.size(); ++index) {
    const auto at = [&] { return (lines = whole).begin() + static_cast<std::ptrdiff_t>(index); };
    (*at())[whole[index].size() / 3] ^= 1;
    EXPECT_THAT(verdict(), damaged_at(index + 1));
    lines.erase(at());
    EXPECT_THAT(verdict(), damaged_at(index + 1));
    const auto first = at();
    std::iter_swap(first, first + 1);
    EXPECT_THAT(verdict(), damaged_at(index + 1));
    lines.insert(at() + 1, whole[index]);
    EXPECT_THAT(verdict(), damaged_at(index + 2));
  }
}

TEST_F(Verify, MendedHashesDoNotMendTheSignatures) {
  edit_a_command();
  rechain();
  EXPECT_THAT(verdict(), HasSubstr("did not sign"));
}

TEST_F(Verify, ARewriteUnderAnotherKeyNeedsTheRealKeyToShow) {
  const std::string secret(64, 'a');
  edit_a_command();
  rechain(secret);
  write_text(daemon->state() / "audit/public.key", audit::Key::from_secret(secret).public_hex());
  EXPECT_THAT(verdict(), ::testing::AllOf(intact(), HasSubstr("pass --key")));
  EXPECT_THAT(verdict(true), HasSubstr("did not sign"));
}

TEST_F(Verify, ARewriteByTheKeysHolderNeedsACheckpointToShow) {
  edit_a_command();
  rechain(base::split(read_text(daemon->state() / "audit.key"), ' ').at(1).substr(0, 64));
  EXPECT_THAT(verdict(), intact());
  EXPECT_THAT(verdict(true), HasSubstr("was rewritten"));
}

TEST_F(Verify, ATailCutAtACheckpointNeedsALaterOneToShow) {
  cut_the_last_run();
  EXPECT_THAT(verdict(), ::testing::AllOf(intact(), HasSubstr("--checkpoint")));
  EXPECT_THAT(verdict(true), damaged_at(lines.size() + 1));
  lines.pop_back();
  EXPECT_THAT(verdict(), HasSubstr("tail was cut"));
}

TEST_F(Verify, RecordsThatLostTheirCheckpointsAreNeverCalledIntact) {
  lines.pop_back();
  write_text(daemon->state() / "audit/writers/00", "");
  EXPECT_THAT(verdict(),
              ::testing::ContainsRegex(fmt::format("UNSIGNED: records [0-9]+ to {}", lines.size())));
  fs::remove_all(daemon->state() / "audit/writers");
  EXPECT_THAT(verdict(), HasSubstr("no checkpoint ends it"));
  lines.resize(1);
  EXPECT_THAT(verdict(), HasSubstr("has no checkpoint"));
}

}  // namespace
}  // namespace pinfold::test
