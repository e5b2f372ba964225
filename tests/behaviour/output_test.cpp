#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/utf8.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Output = OnHosts;
ON_HOSTS(Output, Host{"namespace"}, Host{"docker"}, Host{"native"});

std::string body(const Json& result) { return result.at("body"); }

std::string sequence(int last) {
  std::string text;
  for (int number = 1; number <= last; ++number) text += std::to_string(number) + "\n";
  return text;
}

TEST_P(Output, TheBodyIsStatusThenStdoutThenStderr) {
  EXPECT_EQ(body(exec(R"(printf '\033[31mbad\033[0m\0' >&2; printf '1%%\r99%%\r\n'; exit 3)")),
            "Status: exited with code 3\nstdout:\n99%\nstderr:\nbad␀\n");
}

TEST_P(Output, CaptureLosesTheMiddleButCountsAndHashesIt) {
  const Json result = exec({{"command", "seq 100000 | tee all; sha256sum <all >sum"},
                            {"capture", {{"head_bytes", 4}, {"tail_bytes", 7}}}});
  EXPECT_THAT(result, has({{"artifact", nullptr},
                           {"stdout",
                            {{"text", "1\n2\n\n[... 588884 bytes dropped ...]\n100000\n"},
                             {"bytes", 588895},
                             {"dropped_bytes", 588884},
                             {"sha256", read_text(workspace / "sum").substr(0, 64)}}}}));
  EXPECT_THAT(body(result), ::testing::AllOf(HasSubstr("are lost"), Not(HasSubstr("Preview"))));
}

TEST_P(Output, ALongBodyIsSavedWholeAndPreviewed) {
  const Json result = exec("seq 30000");
  const std::string whole = "Status: exited with code 0\nstdout:\n" + sequence(30000);
  EXPECT_EQ(wire->read_artifact(result["artifact"]), whole);
  EXPECT_EQ(result["artifact"]["bytes"], whole.size());
  EXPECT_EQ(out(result), sequence(30000));
  EXPECT_THAT(body(result),
              ::testing::AllOf(::testing::StartsWith("Status: exited"), ::testing::EndsWith("\n30000\n"),
                               HasSubstr(result["artifact"]["id"].get<std::string>()),
                               Not(HasSubstr("\n15000\n")), Not(HasSubstr("lost"))));
  EXPECT_LT(body(result).size(), 8300U);
}

TEST_P(Output, APreviewStillSaysThatTheCaptureLostBytes) {
  const Json result = exec("seq 500000 >&2");
  EXPECT_THAT(body(result), ::testing::AllOf(HasSubstr("of stderr were dropped"), HasSubstr("Preview")));
  EXPECT_THAT(wire->read_artifact(result["artifact"]), HasSubstr("bytes dropped ...]"));
}

TEST_P(Output, BodyLimitsCountCharacters) {
  const std::string command = "printf '€%.0s' $(seq 100)";
  const std::size_t chars = base::count_chars(body(exec(command)));
  EXPECT_THAT(exec({{"command", command}, {"body_limits", {{"max_chars", chars}}}}),
              has({{"artifact", nullptr}}));
  const Json result =
      exec({{"command", command}, {"body_limits", {{"max_chars", chars - 1}, {"preview_chars", 20}}}});
  EXPECT_THAT(body(result),
              ::testing::EndsWith("stdout:\n€€\n[... 89 characters not shown ...]\n€€€€€€€€€\n"));
}

TEST_P(Output, RawStreamsCanBeSavedSoThatNothingIsLost) {
  const Json result = exec({{"command", "seq 300000; seq 3 >&2"}, {"capture", {{"save_bytes", 4 << 20}}}});
  EXPECT_GT(result["stdout"]["dropped_bytes"], 0);
  EXPECT_EQ(wire->read_artifact(result["stdout"]["artifact"]), sequence(300000));
  EXPECT_EQ(wire->read_artifact(result["stderr"]["artifact"]), "1\n2\n3\n");
  EXPECT_EQ(result["stdout"]["artifact"]["sha256"], result["stdout"]["sha256"]);
  EXPECT_THAT(body(result), Not(HasSubstr("lost")));
}

TEST_P(Output, ASavedStreamStopsAtItsQuotaAndSaysSo) {
  const Json result = exec({{"command", "seq 300000"}, {"capture", {{"save_bytes", 6}}}});
  EXPECT_EQ(wire->read_artifact(result["stdout"]["artifact"]), "1\n2\n3\n");
  EXPECT_THAT(result["stdout"]["artifact_error"].get<std::string>(), HasSubstr("save_bytes"));
  EXPECT_THAT(body(result), HasSubstr("only the stream's start"));
}

TEST_P(Output, AResultAlwaysFitsOneLineAndCountsWhatThatCost) {
  const Json all{{"head_bytes", 1e12}, {"tail_bytes", 1e12}};
  EXPECT_THAT(exec({{"command", "yes 123456789 | head -c 10M"}, {"capture", all}}),
              has({{"stdout", {{"dropped_bytes", 0}}}}));
  const Json result = exec({{"command", "echo first; head -c 3M /dev/zero; echo last; echo small >&2"},
                            {"capture", all},
                            {"exact_bytes", true}});
  EXPECT_LE(result.dump().size(), 16U << 20);
  EXPECT_GT(result["stdout"]["dropped_bytes"], 0);
  EXPECT_TRUE(out(result).starts_with("first\n") && out(result).ends_with("last\n"));
  EXPECT_EQ(err(result), "small\n");
}

TEST_P(Output, ExactBytesComeBesideTheText) {
  EXPECT_THAT(
      exec({{"command", "cat"}, {"stdin_base64", "Yf8AYg=="}, {"exact_bytes", true}}),
      has({{"stdout", {{"base64", "Yf8AYg=="}, {"lossy", true}, {"text", std::string("a\uFFFD\0b", 6)}}}}));
}

TEST_P(Output, MergedStreamsKeepTheirOrder) {
  const Json result =
      exec({{"command", "for i in $(seq 500); do echo $i >&$((i % 2 + 1)); done"}, {"merge_streams", true}});
  EXPECT_EQ(out(result), sequence(500));
  EXPECT_EQ(result["stderr"]["bytes"], 0);
}

TEST_P(Output, LiveOutputComesWhileTheCommandRunsAndSplitsNoCharacter) {
  const int id = start({{"command", R"(printf 'a\342\202'; read x; printf '\254\342')"},
                        {"stdin_open", true},
                        {"live_output", true}});
  while (wire->notifications.empty()) ASSERT_TRUE(wire->receive());
  EXPECT_EQ(wire->notifications[0], Json({{"request", id}, {"stream", "stdout"}, {"text", "a"}}));
  wire->call("exec.stdin", {{"request", id}, {"eof", true}});
  EXPECT_EQ(out(wire->wait(id)), "a€\uFFFD");
  std::string live;
  for (const Json& chunk : wire->notifications) live += chunk["text"];
  EXPECT_EQ(live, "a€\uFFFD");
}

TEST_P(Output, OutputIsNotLiveUnlessAskedFor) {
  EXPECT_EQ(out(exec("echo hi")), "hi\n");
  EXPECT_TRUE(wire->notifications.empty());
}

TEST_P(Output, AllThatAnEnlargedPipeHoldsAtExitIsKept) {
  const Json result =
      exec({{"argv",
             {"python3", "-c",
              "import fcntl, os; fcntl.fcntl(1, 1031, 1 << 20); os.write(1, b'x' * 1000000); os._exit(0)"}}});
  EXPECT_EQ(result["stdout"]["bytes"], 1000000);
}

}  // namespace
}  // namespace pinfold::test
