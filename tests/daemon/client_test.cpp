// The C++ library, as a program that links it would use it.

#include "pinfold/client.hpp"

#include <sys/socket.h>

#include <condition_variable>
#include <future>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "clients/cpp/lines.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

/// Lets threads go on only once all have come, so that any bound on how many run at once shows.
class Meeting {
 public:
  explicit Meeting(int expected) : missing_(expected) {}

  void attend() {
    std::unique_lock lock(mutex_);
    if (--missing_ == 0) changed_.notify_all();
    if (!changed_.wait_until(lock, deadline_, [this] { return missing_ <= 0; }))
      throw std::runtime_error("the others never came");
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int missing_;
  std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + std::chrono::minutes(2);
};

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

  /// Runs the code that many times at once. Its tool, `nested`, waits until it has been called `calls` times,
  /// and then runs a command through the same client.
  void expect_nested_runs_to_finish(int runs, int calls, Language language, const std::string& code) {
    Meeting meeting(calls);
    ExecRequest request;
    request.code = code;
    request.language = language;
    request.timeout_seconds = 160;
    request.tools.push_back({.name = "nested", .call = [&](const std::string&) {
                               meeting.attend();
                               return client.exec({.argv = {"echo", "7"}}).stdout_stream.text;
                             }});
    std::vector<Execution> executions;
    executions.reserve(static_cast<std::size_t>(runs));
    for (int run = 0; run < runs; ++run) executions.push_back(client.start(request));
    for (Execution& execution : executions) {
      const ExecResult result = execution.wait();
      EXPECT_EQ(result.result, "7") << result.body;
    }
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
  EXPECT_EQ(result.enforced.limits.disk_bytes, std::uint64_t{10} << 30);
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

TEST_F(Library, SixtyFourRunsWhoseToolUsesTheClientDoNotWaitOnEachOther) {
  expect_nested_runs_to_finish(64, 64, Language::kPython, "return nested()");
}

/// The daemon runs 64 of them at a time, and the rest wait in its queue.
TEST_F(Library, AHundredAndFiftyRunsWhoseToolUsesTheClientDoNotWaitOnEachOther) {
  expect_nested_runs_to_finish(150, 64, Language::kPython, "return nested()");
}

TEST_F(Library, EveryToolCallInFlightGetsAThread) {
  expect_nested_runs_to_finish(
      5, 300, Language::kJavascript,
      "return Math.min(...await Promise.all(Array.from({length: 60}, () => nested())))");
}

TEST_F(Library, CopiesMoreFilesAtOnceThanTheDaemonHasStreamsFor) {
  const std::string box = client.create_sandbox({}).id;
  const std::string content = noise(300'000);
  client.write_file(box, "source", content);
  std::vector<std::future<std::string>> copies;
  copies.reserve(150);
  for (int index = 0; index < 150; ++index) {
    copies.push_back(std::async(std::launch::async, [&, name = std::to_string(index)] {
      bool first = true;
      client.write_file(box, name,
                        [&] { return std::exchange(first, false) ? client.read_file(box, "source") : ""; });
      return client.read_file(box, name);
    }));
  }
  for (auto& copy : copies) EXPECT_TRUE(copy.get() == content);
}

TEST_F(Library, ATransferWhoseFunctionThrowsLeavesTheFileAsItWas) {
  const std::string box = client.create_sandbox({}).id;
  const std::string old = noise(2 << 20);
  client.write_file(box, "file", old);
  int pieces = 0;
  const auto breaks_off = [&pieces] {
    if (++pieces > 3) throw std::logic_error("mine");
    return std::string(1 << 20, 'n');
  };
  EXPECT_THROW(client.write_file(box, "file", breaks_off), std::logic_error);
  EXPECT_THROW(client.read_file(box, "file", [](std::string_view) { throw std::logic_error("mine"); }),
               std::logic_error);
  EXPECT_TRUE(client.read_file(box, "file") == old);
}

TEST_F(Library, AFailedTransferThrowsItsCauseEvenWithBytesLeftToSend) {
  const std::string box = client.create_sandbox({.limits = {.scratch_bytes = 1 << 20}}).id;
  EXPECT_EQ(code_thrown_by([&] { client.read_file(box, "absent"); }), ErrorCode::kNotFound);
  EXPECT_THAT([&] { client.write_file(box, "/tmp/big", std::string(16 << 20, 'x')); },
              ::testing::Throws<Error>(::testing::Property(&Error::os_error, ENOSPC)));
  client.write_file(box, "/tmp/small", "");
  EXPECT_EQ(client.read_file(box, "/tmp/small"), "");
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

/// A client whose daemon is played by the test.
class ScriptedLibrary : public ::testing::Test {
 protected:
  static base::Fd listen_at(const std::string& path) {
    const sockaddr_un address = base::socket_address(path);
    base::Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    base::check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    base::check(::listen(socket.get(), 1), "listen");
    return socket;
  }

  /// Makes the call, and sends `script` once its request has come. Every later request gets an empty result.
  /// Returns the last of the requests.
  Json play(const std::string& script, const std::function<void(Client&)>& call) {
    const std::string path = folder_.path() / std::to_string(++plays_);
    const base::Fd listener = listen_at(path);
    auto last = std::async(std::launch::async, [&] {
      const base::Fd peer(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      Json request;
      detail::LineSplitter lines;
      for (char byte = 0; ::read(peer.get(), &byte, 1) == 1;) {
        lines.feed({&byte, 1}, [&](std::string_view line) {
          const Json message = Json::parse(line);
          if (!message.contains("id")) return;
          const std::string reply =
              request.is_null() ? script : Json{{"id", message["id"]}, {"result", Json::object()}}.dump();
          request = message;
          base::write_all(peer.get(), reply + "\n", "the reply");
        });
      }
      return request;
    });
    {
      Client client({.socket = path});
      call(client);
    }
    return last.get();
  }

 private:
  TempDir folder_;
  int plays_ = 0;
};

TEST_F(ScriptedLibrary, AReplyThatCannotBeReadIsAnInternalError) {
  for (const char* reply : {"not JSON", R"({"id": 1, "result": {}})"}) {
    play(reply, [](Client& client) {
      EXPECT_THAT([&] { client.metrics(); },
                  ::testing::Throws<Error>(::testing::Property(&Error::code, ErrorCode::kInternalError)));
    });
  }
}

TEST_F(ScriptedLibrary, WhatIsMadeAsACallbackThrowsIsEnded) {
  const std::string pending = R"({"method": "approval.pending", "params": {"request": 1}})"
                              "\n";
  const ExecCallbacks throws{.on_approval_pending = [](const auto&) { throw std::logic_error("mine"); }};
  const Json closed = play(pending + R"({"id": 1, "result": {"sandbox": "made"}})", [&](Client& client) {
    EXPECT_THROW(client.create_sandbox({}, throws), std::logic_error);
  });
  EXPECT_THAT(closed, has({{"method", "sandbox.close"}, {"params", {{"sandbox", "made"}}}}));
  const Json cancelled = play(pending + R"({"id": 1, "result": {"id": "made"}})", [&](Client& client) {
    EXPECT_THROW(client.detach({.command = "true"}, throws), std::logic_error);
  });
  EXPECT_THAT(cancelled, has({{"method", "cancel"}, {"params", {{"execution", "made"}}}}));
}

}  // namespace
}  // namespace pinfold::test
