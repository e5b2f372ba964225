// Sandboxes and interpreters that are made ahead must be what a cold start would have given.
#include <sys/mount.h>

#include <fmt/format.h>

#include "base/files.hpp"
#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

class Stock : public OnHosts {
 protected:
  void SetUp() override {
    policy = text_with("");
    OnHosts::SetUp();
  }
  static std::string text_with(const std::string& keys) {
    return "[profiles.p]\ncallers = [\"$self\", 61002]\nworkspaces = \"%home%\"\nexecute = \"allow\"\n" +
           keys + "\n";
  }
  /// Returns once one of this kind is in stock and has had time to be built.
  void prime(const Json& params, const std::string& made = "sandbox") {
    from_stock(params, made);
    ::usleep(100'000);
  }
  void prime() { prime(Json(":")); }
  /// A spare can be missed through no fault, as when the kernel drops a path from its cache.
  Json from_stock(const Json& params, const std::string& made = "sandbox") {
    Json result;
    EXPECT_TRUE(eventually([&] { return (result = exec(params))["stock"] == made; }));
    return result;
  }
  /// As the daemon's user would.
  void on_host(const std::string& script) {
    const Finished done = run({.argv = {"/bin/sh", "-ec", script},
                               .cwd = daemon->home().path(),
                               .uid = GetParam().as_user ? std::optional(kAlice) : std::nullopt});
    ASSERT_EQ(done.code, 0) << done.err;
  }
  /// Those of the launcher's whose command line starts so.
  [[nodiscard]] long children(const std::string& start) const {
    const pid_t launcher = daemon->helper("pinfold-launcher");
    return std::ranges::count_if(
        base::split(read_text(fmt::format("/proc/{0}/task/{0}/children", launcher)), ' '),
        [&](const std::string& pid) { return read_text("/proc/" + pid + "/cmdline").starts_with(start); });
  }
};
ON_NAMESPACE(Stock);

TEST_P(Stock, AFreshRequestSeesNothingOfAnothersFilesProcessesPortsOrCounters) {
  const Json probe =
      R"sh(ls -A /tmp /dev/shm /var/tmp ~ | grep -c left; pgrep -c sleep; awk '/lo:/ {print $2}' /proc/net/dev; wc -l </proc/net/tcp; wc -l </proc/sysvipc/shm)sh";
  const std::string litter =
      R"sh(touch /tmp/left /dev/shm/left /var/tmp/left ~/left; sleep 9 & ipcmk -M 1 >/dev/null
python3 -c 'import os, time, socket as s; b = b"x" * (99 << 20); l = s.create_server(("", 80)); c = s.create_connection(("localhost", 80)); os.fork() or time.sleep(30)'
)sh";
  prime();
  for (int round = 0; round < 3; ++round) {
    const Json before = exec(litter + probe.get<std::string>());
    EXPECT_THAT(out(before), ::testing::MatchesRegex("4\n1\n[1-9][0-9]+\n[2-9]\n2\n"));
    const Json after = from_stock(probe);
    EXPECT_EQ(out(after), "0\n0\n0\n1\n1\n");
    EXPECT_LT(after["usage"]["peak_memory_bytes"], 50 << 20);
  }
}

TEST_P(Stock, AWorkspaceThatWasDeletedAndMadeAgainOrRelinkedIsTheNewOne) {
  on_host("mkdir workspace/a workspace/b; touch workspace/a/in-a workspace/b/in-b; ln -s a workspace/link");
  const Json list{{"command", "ls"}, {"workspace", workspace / "link"}};
  prime(list);
  on_host("rm -r workspace/a; mkdir workspace/a; touch workspace/a/new");
  EXPECT_EQ(out(exec(list)), "new\n");
  prime(list);
  on_host("ln -sfn b workspace/link");
  EXPECT_EQ(out(exec(list)), "in-b\n");
  prime(list);
  on_host("rm -r workspace/b");
  EXPECT_THAT(exec(list), refused("NOT_FOUND"));
}

TEST_P(Stock, WhatThePolicyCoversIsCoveredEvenIfItCameOrWasReplacedSinceTheBuild) {
  daemon->reload(text_with("hidden_paths = [\".env\"]\nprotected_paths = [\".git/hooks\"]"));
  for (const char* change :
       {"echo secret >workspace/.env", "sed -i s/e/E/ workspace/.env; sed -i s/s/S/ workspace/.env"}) {
    prime();
    on_host(change);
    EXPECT_EQ(out(exec("cat .env")), "") << change;
  }
  on_host("cd workspace; mkdir sub; echo secret >sub/real; ln -sf sub/real .env");
  const Json inner{{"command", "cat real"}, {"workspace", workspace / "sub"}};
  prime(inner);
  on_host("sed -i s/e/E/ workspace/sub/real");
  EXPECT_EQ(out(exec(inner)), "");
  prime();
  exec("mkdir -p .git/hooks");
  EXPECT_NE(exec("touch .git/hooks/h")["exit_code"], 0);
}

TEST_P(Stock, AfterAReloadTheNewPolicyHolds) {
  on_host("echo secret >workspace/.env");
  prime();
  daemon->reload(text_with("hidden_paths = [\".env\"]\nwrites = \"deny\""));
  for (int round = 0; round < 4; ++round) EXPECT_EQ(out(exec("cat .env; touch new; ls")), "");
}

TEST_P(Stock, IsBoundedAndGoesWhenIdle) {
  serve({.flags = {"--stock", "3", "--stock-expiry", "2s"}});
  for (int mebibytes = 20; mebibytes < 30; ++mebibytes) {
    for (int round = 0; round < 3; ++round)
      exec({{"command", ":"}, {"limits", {{"scratch_bytes", mebibytes << 20}}}});
  }
  EXPECT_TRUE(eventually([&] { return children("pinfold-init") <= 3; }));
  prime();
  EXPECT_TRUE(eventually([&] { return children("") == 0; }));
  const auto wakeups = [&] {
    std::string counts;
    for (const char* name : {"pinfold-supervisor", "pinfold-launcher"})
      counts += status_field(daemon->helper(name), "voluntary_ctxt_switches");
    return counts + status_field(daemon->monitor(), "voluntary_ctxt_switches");
  };
  EXPECT_TRUE(eventually([&] {
    const std::string before = wakeups();
    ::sleep(1);
    return wakeups() == before;
  }));
}

TEST_P(Stock, AWarmInterpreterIsAsAColdOne) {
  const Json python{{"code", R"(import gc, os, signal, sys
return [dict(os.environ), os.getcwd(), sys.stdin.read(), sys.argv, sys.path, sorted(sys.modules), sorted(globals()), sorted(os.listdir("/proc/self/fd")), os.umask(0), repr(signal.getsignal(2))])"},
                    {"env", {{"A", "1"}}},
                    {"stdin", "in"}};
  const Json node{
      {"code",
       "return [{...process.env}, process.cwd(), require('fs').readFileSync(0, 'utf8'), process.argv]"},
      {"language", "js"},
      {"stdin", "in"}};
  for (const Json& params : {python, node}) {
    const Json cold = exec(params);
    ASSERT_EQ(cold["exit_code"], 0);
    ASSERT_NE(cold["stock"], "interpreter");
    EXPECT_EQ(from_stock(params, "interpreter")["result"], cold["result"]);
  }
  EXPECT_EQ(
      exec({{"code", "import os; return os.environ['A']"}, {"env", {{"A", "2"}}}, {"stdin", ""}})["result"],
      "2");
}

TEST_P(Stock, ExitHandlersThreadsAndUnflushedFilesFinish) {
  prime({{"code", ""}}, "interpreter");
  for (const char* code :
       {"f = open('out', 'w'); f.write('kept')",
        "import gc; f = open('out', 'w'); f.write('kept'); gc.freeze()",
        "class A:\n def __del__(self): open('out', 'w').write(word)\nword = 'kept'; from io import open; a = "
        "A()",
        "import sys; sys.stdout = open('out', 'w'); print(end='kept')",
        "import atexit; atexit.register(lambda: open('out', 'w').write('kept'))",
        "import threading, time; threading.Timer(0.05, lambda: open('out', 'w').write('kept')).start()",
        "import os; fd = os.open('out', os.O_WRONLY | os.O_CREAT)\nclass A:\n def __del__(self, "
        "write=os.write, fd=fd): write(fd, b'kept')\na = A()",
        "import ctypes as c; l = c.CDLL(None); l.fopen.restype = c.c_void_p; l.fputs(b'kept', "
        "c.c_void_p(l.fopen(b'out', b'w')))"}) {
    EXPECT_EQ(from_stock({{"code", code}}, "interpreter")["exit_code"], 0);
    EXPECT_EQ(read_text(workspace / "out"), "kept") << code;
    fs::remove(workspace / "out");
  }
  exec({{"code", "import gzip; f = gzip.open('out.gz', 'wt'); f.write('kept')"}});
  EXPECT_EQ(out(exec("zcat out.gz")), "kept");
}

TEST_P(Stock, APreloadedModuleGivesWayToTheWorkspacesAndNothingThereRunsAhead) {
  daemon->reload(text_with("preload.python = [\"decimal\"]"));
  const Json code{{"code",
                   "import sys; ahead = 'decimal' in vars(sys)['modules']; import decimal; return [ahead, "
                   "hasattr(decimal, 'mine')]"}};
  EXPECT_EQ(from_stock(code, "interpreter")["result"], "[true, false]"_j);
  prime(code, "interpreter");
  on_host("echo 'mine = 1' >workspace/decimal.py");
  EXPECT_EQ(exec(code)["result"], "[false, true]"_j);

  on_host("echo \"open('/workspace/runs', 'a').write('x')\" >workspace/sitecustomize.py");
  for (int round = 0; round < 5; ++round) exec({{"code", ""}, {"env", {{"PYTHONPATH", "/workspace"}}}});
  daemon->reload(text_with("env.set.PYTHONPATH = \"/opt/lib:\""));
  for (int round = 0; round < 4; ++round) exec({{"code", ""}});
  ::usleep(300'000);
  EXPECT_EQ(read_text(workspace / "runs"), "xxxxxxxxx");
}

TEST_P(Stock, APreloadedNodeModuleThatWasUpgradedIsLoadedAgain) {
  (void)daemon->home().folder("node", daemon->uid());
  // Node finds global modules near its own file.
  on_host(R"(mkdir -p node/bin node/lib/node; cp $(command -v node) node/bin
ln -s node node/lib/nodejs; echo 'module.exports = 1' >node/lib/node/version.js)");
  daemon->reload(text_with(R"(read_only_paths = "%home%/node"
interpreters.javascript = "%home%/node/bin/node"
preload.javascript = "version")"));
  const Json code{{"code", "return require('version')"}, {"language", "js"}, {"workspace", nullptr}};
  prime(code, "interpreter");
  ::usleep(500'000);
  on_host("echo 'module.exports = 2' >node/lib/node/version.js");
  EXPECT_EQ(exec(code)["result"], 2);
}

using SharedStock = Stock;
ON_HOSTS(SharedStock, Host{"namespace"});

TEST_P(SharedStock, IsForOneCallerAndOnlyWhileTheyCanReachThePath) {
  NEEDS_ROOT();
  const fs::path his = daemon->home().folder("outer/his", kBob);
  const Json touch{{"command", "touch new"}, {"workspace", his}};
  Wire bob(connect_as(daemon->socket(), kBob));
  prime(touch);
  EXPECT_EQ(bob.call("exec", touch)["stock"], nullptr);
  ASSERT_TRUE(eventually([&] { return bob.call("exec", touch)["stock"] == "sandbox"; }));
  ::usleep(100'000);
  set_owner(his.parent_path(), 0, 0, 0700);
  EXPECT_THAT(bob.call("exec", touch), refused("POLICY_DENIED", "Permission denied"));
}

TEST_P(SharedStock, AMountThatCameSinceTheBuildIsSeen) {
  NEEDS_ROOT();
  on_host("mkdir workspace/point other; touch other/inside");
  prime();
  ASSERT_EQ(::mount((daemon->home().path() / "other").c_str(), (workspace / "point").c_str(), nullptr,
                    MS_BIND, nullptr),
            0);
  EXPECT_EQ(exec("ls point")["stdout"]["text"], "inside\n");
  ::umount2((workspace / "point").c_str(), MNT_DETACH);
}

}  // namespace
}  // namespace pinfold::test
