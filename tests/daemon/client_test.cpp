// The C++ library, as a program that links it would use it.

#include "pinfold/client.hpp"

#include <future>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Library : public ::testing::Test {
 protected:
  static std::optional<ErrorCode> code_thrown_by(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return error.code();
    }
    return std::nullopt;
  }

  Daemon daemon;
  Client client{{.socket = daemon.socket()}};
};

TEST_F(Library, ReturnsATypedResult) {
  const ExecResult result = client.exec({.command = "echo $A; echo e >&2; exit 4", .env = {{"A", "a"}}});
  EXPECT_EQ(result.status, Status::kExited);
  EXPECT_EQ(result.exit_code, 4);
  EXPECT_EQ(result.error_code, ErrorCode::kCommandFailed);
  EXPECT_EQ(result.stdout_stream.text, "a\n");
  EXPECT_EQ(result.stderr_stream.text, "e\n");
  EXPECT_EQ(result.enforced.limits.scratch_bytes, 512U << 20);
  EXPECT_EQ(client.server_info().protocol, 1);
}

TEST_F(Library, ThrowsARefusalWithItsCode) {
  EXPECT_EQ(code_thrown_by([&] { client.exec({.command = "true", .workspace = "/missing"}); }),
            ErrorCode::kNotFound);
  EXPECT_EQ(code_thrown_by([&] { client.exec({.command = "\xFF"}); }), ErrorCode::kInvalidRequest);
  EXPECT_EQ(code_thrown_by([&] { client.exec({.command = "true", .timeout_seconds = NAN}); }),
            ErrorCode::kInvalidRequest);
  EXPECT_EQ(code_thrown_by([&] { client.exec({.command = "true", .backend = Backend::kNative}); }),
            ErrorCode::kUserRejected);
  EXPECT_EQ(code_thrown_by([] { const Client none({.socket = "/missing"}); }),
            ErrorCode::kCommandUnavailable);
}

TEST_F(Library, StreamsLargeInputAndOutputAtOnceAfterAnApproval) {
  const std::string input = noise(20 << 20);
  std::string output;
  std::vector<std::string> shown;
  client.exec(
      {.argv = {"cat"}, .backend = Backend::kNative, .stdin_data = input},
      {.on_output = [&](Stream, std::string_view bytes) { output.append(bytes); },
       .on_approval =
           [&](const ApprovalRequest& approval) { return !(shown = approval.request.argv).empty(); }});
  EXPECT_TRUE(output == input);
  EXPECT_EQ(shown, std::vector<std::string>{"cat"});
}

TEST_F(Library, ServesManyThreads) {
  std::vector<std::future<ExecResult>> results;
  results.reserve(16);
  for (int index = 0; index < 16; ++index) {
    results.push_back(std::async(std::launch::async, [this, index] {
      return client.exec({.command = "exit " + std::to_string(index)});
    }));
  }
  for (int index = 0; auto& result : results) EXPECT_EQ(result.get().exit_code, index++);
}

TEST_F(Library, CancelsOnRequestAndWhenACallbackThrows) {
  Execution execution = client.start({.command = "cat", .stdin_open = true});
  EXPECT_TRUE(execution.write_stdin("x"));
  execution.cancel();
  EXPECT_EQ(execution.wait().status, Status::kCancelled);
  EXPECT_FALSE(execution.write_stdin("x"));
  EXPECT_THROW(client.exec({.command = "echo; " + unique_sleep()},
                           {.on_output = [](Stream, std::string_view) { throw std::logic_error("mine"); }}),
               std::logic_error);
}

TEST_F(Library, SaysThatTheOutcomeIsUnknownWhenTheDaemonDies) {
  Execution execution = client.start({.command = "cat", .stdin_open = true});
  EXPECT_TRUE(execution.write_stdin(""));
  ::kill(daemon.helper("pinfold-supervisor"), SIGKILL);
  daemon.wait();
  EXPECT_EQ(code_thrown_by([&] { execution.wait(); }), ErrorCode::kCommandOutcomeUnknown);
  EXPECT_EQ(code_thrown_by([&] { client.server_info(); }), ErrorCode::kCommandUnavailable);
}

}  // namespace
}  // namespace pinfold::test
