// Ordinary programs just work, and get what the request says.

#include <fmt/format.h>

#include "base/base64.hpp"
#include "base/sha256.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Programs = OnHosts;
ON_EVERY_BACKEND(Programs);

Json python(const std::string& code) { return {{"argv", {"python3", "-c", code}}}; }

TEST_P(Programs, NewFilesBelongToTheCaller) {
  EXPECT_THAT(exec("mkdir d && echo hi >d/f"),
              has({{"status", "exited"}, {"exit_code", 0}, {"error_code", nullptr}}));
  EXPECT_EQ(read_text(workspace / "d/f"), "hi\n");
  EXPECT_EQ(owner_of(workspace / "d/f"), daemon->uid());
  EXPECT_EQ(fs::status(workspace / "d/f").permissions(), fs::perms(0644));
}

TEST_P(Programs, PythonHasProcessesThreadsTerminalsAndLocalhost) {
  const Json result = exec(python(R"(
import asyncio, multiprocessing, os, socket
server = socket.create_server(("localhost", 0))
socket.create_connection(server.getsockname())
print(multiprocessing.Pool(2).map(abs, [-1]), asyncio.run(asyncio.to_thread(abs, -2)), os.isatty(os.openpty()[1]), "é")
)"));
  EXPECT_EQ(out(result), "[1] 2 True é\n") << err(result);
}

TEST_P(Programs, NodeGitAndTheCompilerWork) {
  const Json result = exec(R"sh(set -e
node -e 'process.stdout.write(require("child_process").execSync("echo node"))'
echo 'int main(){return 0;}' >a.c && cc a.c && ./a.out
git init -q && git add a.c && git -c user.name=a -c user.email=a@example.org commit -qm made && git log --format=%s)sh");
  EXPECT_EQ(out(result), "node\nmade\n") << err(result);
}

TEST_P(Programs, StreamsCanBeReopenedByName) {
  const Json result =
      exec({{"command", "cat /dev/stdin >/dev/stdout; echo b >/dev/stderr"}, {"stdin", "a\n"}});
  EXPECT_EQ(out(result), "a\n");
  EXPECT_EQ(err(result), "b\n");
}

TEST_P(Programs, StartWithDefaultSignalsNoTerminalAndOnlyTheirOwnDescriptors) {
  EXPECT_EQ(out(exec({{"argv", {"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}}})),
            "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
  EXPECT_EQ(out(exec({{"argv", {"ls", "/proc/self/fd"}}})), "0\n1\n2\n3\n");
  EXPECT_EQ(out(exec("readlink /proc/self/fd/0; (: </dev/tty) 2>/dev/null || echo none")),
            "/dev/null\nnone\n");
}

TEST_P(Programs, GetTheRequestsEnvironmentAndNotTheDaemons) {
  const std::string env = out(exec({{"argv", {"env"}}, {"env", {{"A", "b c=$d"}, {"LANG", "C"}}}}));
  EXPECT_THAT(env, ::testing::AllOf(HasSubstr("A=b c=$d\n"), HasSubstr("LANG=C\n"), HasSubstr("HOME=/")));
  EXPECT_THAT(env, ::testing::AllOf(Not(HasSubstr("DAEMON_SECRET")), Not(HasSubstr("C.UTF-8"))));
}

TEST_P(Programs, AreFoundByTheRequestsPath) {
  exec("mkdir bin && printf '#!/bin/sh\\necho mine' >bin/env && chmod +x bin/env");
  EXPECT_EQ(out(exec({{"argv", {"env"}}, {"env", {{"PATH", "/missing:bin:/usr/bin"}}}})), "mine\n");
}

TEST_P(Programs, ArgvIsNeverShellText) {
  EXPECT_EQ(out(exec({{"argv", {"printf", "<%s>", "$HOME; *", "", "-c"}}})), "<$HOME; *><><-c>");
}

TEST_P(Programs, AMebibyteOfArgvPasses) {
  Json argv{"sh", "-c", "echo $# ${#1}", "sh"};
  for (int count = 0; count < 16; ++count) argv.push_back(std::string(65536, 'x'));
  EXPECT_EQ(out(exec({{"argv", argv}})), "16 65536\n");
}

TEST_P(Programs, AScriptMayBeOfAnyLengthAndKeepsItsStdin) {
  const std::string script = ": " + std::string(3 << 20, 'x') + "\ncat; ls /proc/self/fd; no-such-program";
  const Json result = exec({{"command", script}, {"stdin", "in\n"}});
  EXPECT_EQ(out(result), "in\n0\n1\n2\n3\n");
  EXPECT_THAT(err(result), HasSubstr(" 2: "));
  EXPECT_EQ(result["exit_code"], 127);
}

TEST_P(Programs, AScriptThatLooksLikeAnOptionIsStillAScript) {
  EXPECT_EQ(out(exec("-x; echo ran")), "ran\n");
}

TEST_P(Programs, EachCallGetsANewShellAndScratchWorkspace) {
  const Json params{{"command", "echo \"[$A]\" $(ls); export A=1; mkdir -p d/e; chmod 500 d; pwd >&2"},
                    {"workspace", nullptr}};
  exec(params);
  const Json result = exec(params);
  EXPECT_EQ(out(result), "[]\n");
  const std::string folder = err(result).substr(0, err(result).size() - 1);
  EXPECT_TRUE(folder == "/workspace" || !fs::exists(folder)) << folder;
}

TEST_P(Programs, CwdIsRelativeToTheWorkspace) {
  exec("mkdir -p a/b && touch a/b/here file");
  EXPECT_EQ(out(exec({{"command", "ls"}, {"cwd", "a/b"}})), "here\n");
  EXPECT_THAT(exec({{"command", "ls"}, {"cwd", "a/missing"}}), refused("NOT_FOUND", "a/missing"));
  EXPECT_THAT(exec({{"command", "ls"}, {"cwd", "file"}}), refused("INVALID_REQUEST", "Not a directory"));
}

TEST_P(Programs, AWorkspaceThatIsNoFolderIsRefusedByName) {
  write_text(workspace / "file", "");
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", workspace / "gone"}}),
              refused("NOT_FOUND", workspace / "gone"));
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", workspace / "file"}}),
              refused("INVALID_REQUEST", "file"));
}

TEST_P(Programs, FiftyMebibytesOfStdinPassInChunks) {
  const std::string chunk = noise(1 << 20);
  const std::string line =
      R"({"jsonrpc":"2.0","id":"chunk","method":"exec.stdin","params":{"request":1,"base64":")" +
      base::to_base64(chunk) + "\"}}\n";
  const int id =
      start({{"command", "cat"}, {"stdin_open", true}, {"capture", {{"head_bytes", 0}, {"tail_bytes", 0}}}});
  base::Sha256 hash;
  for (int count = 0; count < 50; ++count) {
    wire->send(line);
    ASSERT_THAT(wire->wait("chunk"), has({{"written", true}}));
    hash.update(chunk);
  }
  wire->call("exec.stdin", {{"request", id}, {"eof", true}});
  EXPECT_THAT(wire->wait(id), has({{"stdout", {{"bytes", 50 << 20}, {"sha256", hash.hex()}}}}));
}

TEST_P(Programs, StdinThatIsNeverReadHoldsNothingUp) {
  EXPECT_EQ(out(exec({{"command", "echo done"}, {"stdin", std::string(1 << 20, 'x')}})), "done\n");
  const int id =
      start_and_await_ready({{"command", "exec 0<&-; touch ready; " + unique_sleep()}, {"stdin_open", true}});
  EXPECT_TRUE(eventually(
      [&] { return wire->call("exec.stdin", {{"request", id}, {"text", "x"}})["written"] == false; }));
}

}  // namespace
}  // namespace pinfold::test
