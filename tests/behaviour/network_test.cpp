// An allow-list, with real programs and servers of the test's own on loopback.
#include "base/sha256.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/origin.hpp"

namespace pinfold::test {
namespace {

class Egress : public OnHosts {
 protected:
  /// $ORIGIN is the allowed server, and $OTHER is not.
  [[nodiscard]] Json with_names(const std::string& script) const {
    return {{"command", script}, {"env", {{"ORIGIN", origin.address()}, {"OTHER", other.address()}}}};
  }
  Json fetch(const std::string& script) {
    Json params = with_names(script);
    params["network"] = allowing({origin.address()});
    return exec(params);
  }

  Origin origin;
  Origin other;
};

ON_HOSTS(Egress, Host{"namespace"}, Host{"namespace", true}, Host{"docker"});

TEST_P(Egress, ReachesWhatIsListedAndNothingElse) {
  const Json result = fetch(R"(curl -s http://$ORIGIN/hello; curl -s --proxytunnel http://$ORIGIN/hello
curl -s http://$OTHER/hello; curl -s --proxytunnel http://$OTHER/hello; curl -s --noproxy '*' http://$ORIGIN/hello; echo $? $NO_PROXY)");
  EXPECT_EQ(out(result),
            fmt::format(
                "hello\nhello\npinfold: {}: it is not on the allow-list\nhello\n0 localhost,127.0.0.1,::1\n",
                other.address()));
  EXPECT_TRUE(other.requests().empty());
  EXPECT_THAT(
      result,
      has({{"enforced", {{"network", "allow"}, {"allow", {origin.address()}}}},
           {"network_refusals",
            {{{"host", "127.0.0.2"}, {"port", other.port}, {"reason", "it is not on the allow-list"}}}}}));
  EXPECT_THAT(result["body"].get<std::string>(), HasSubstr("\nNetwork refused " + other.address()));
  EXPECT_EQ(out(exec(with_names("curl -s -x 127.0.0.1:13128 http://$ORIGIN/hello; echo $? $http_proxy"))),
            "7\n");
}

TEST_P(Egress, EachConnectionIsInTheLogAndTheReportWithItsBytes) {
  const std::string content = noise(5'000'000);
  write_text(origin.folder() / "large", content);
  const Json result = fetch(
      "curl -s http://$ORIGIN/large | tee /tmp/copy | sha256sum; curl -s --data-binary @/tmp/copy "
      "http://$ORIGIN/?private; curl -s http://$OTHER/ >&2");
  EXPECT_EQ(out(result), fmt::format("{0}  -\n{0}", base::sha256_of(content)));
  std::vector<Json> closed = daemon->records("network.close");
  ASSERT_EQ(closed.size(), 2U);
  std::ranges::sort(closed, {}, [](const Json& record) { return record["sent_bytes"].get<int>(); });
  EXPECT_THAT(closed[0], has({{"exec", result["id"]},
                              {"to_host", "127.0.0.2"},
                              {"to_port", origin.port},
                              {"caller", {{"uid", daemon->uid()}}}}));
  EXPECT_NEAR(closed[0]["received_bytes"].get<double>(), 5'000'200, 200);
  EXPECT_NEAR(closed[1]["sent_bytes"].get<double>(), 5'000'200, 200);
  EXPECT_THAT(closed[1].dump(), Not(HasSubstr("private")));
  EXPECT_EQ(daemon->records("network.open").size(), 2U);
  EXPECT_THAT(daemon->records("refusal").at(0), has({{"to_port", other.port}, {"sent_bytes", 0}}));
  EXPECT_THAT(daemon->audit({"report"}).out,
              ::testing::AllOf(HasSubstr(fmt::format("{} bytes sent", closed[1]["sent_bytes"].dump())),
                               HasSubstr(other.address() + ": it is not on")));
}

TEST_P(Egress, InALastingSandboxARefusalIsToldToTheCommandThatWasRunning) {
  const std::string box = create({{"network", allowing({origin.address()})}});
  EXPECT_EQ(exec_in(box, with_names("curl -s http://$OTHER/"))["network_refusals"].size(), 1U);
  wire->call("sandbox.stop", {{"sandbox", box}});
  EXPECT_THAT(exec_in(box, with_names("curl -s http://$ORIGIN/hello")),
              has({{"stdout", {{"text", "hello\n"}}}, {"network_refusals", Json::array()}}));
  EXPECT_THAT(exec_in(box, {{"command", ":"}, {"network", allowing({other.address()})}}),
              refused("INVALID_REQUEST", "network"));
  // One that is still open at the end.
  exec_in(box, with_names(R"sh(python3 -c "import socket, os, time
s = socket.create_connection(('127.0.0.1', 13128)); s.send(b'CONNECT $ORIGIN HTTP/1.1\r\n\r\n'); s.recv(99); os.fork() or time.sleep(100)")sh"));
  wire->call("sandbox.close", {{"sandbox", box}});
  EXPECT_THAT(daemon->records("network.close"),
              ::testing::ElementsAre(has({{"sandbox", box}}), has({{"sandbox", box}})));
}

using Fetchers = Egress;
ON_HOSTS(Fetchers, Host{"namespace"}, Host{"docker"});

TEST_P(Fetchers, PipGitCurlAndNpmFetchOverTlsFromTheAllowedServerAlone) {
  // The image has Node but no npm, so both back ends get a copy of the host's.
  const fs::path npm = "/usr/lib/node_modules/npm";
  NEEDS(fs::exists(npm) && fs::exists("/usr/share/python-wheels"), "Node's own npm, and venv");
  fs::copy(npm, workspace / "npm", fs::copy_options::recursive);
  const Origin secure("IP:127.0.0.2");
  fs::copy(secure.folder() / "ca.pem", workspace);
  const Finished made = run(
      {.argv =
           {"/bin/sh", "-ec",
            R"sh(mkdir -p simple/a a-1.dist-info package; echo 'print("pip")' >a.py; touch a-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: a\nVersion: 1\n' >a-1.dist-info/METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >a-1.dist-info/WHEEL
python3 -m zipfile -c simple/a/a-1-py3-none-any.whl a.py a-1.dist-info
echo '{"name": "b", "version": "1.0.0"}' >package/package.json; echo 'console.log("npm")' >package/index.js; tar -czf b.tgz package
printf '{"name": "b", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "b", "version": "1.0.0", "dist": {"tarball": "https://%s/b.tgz"}}}}' $0 >b
git init -q c; git -C c -c user.name=t -c user.email=t@t commit -q --allow-empty -m git; git -C c update-server-info)sh",
            secure.address()},
       .cwd = secure.folder()});
  ASSERT_EQ(made.code, 0) << made.err;
  const Json request{{"env", {{"AT", "https://" + secure.address()}}},
                     {"command", R"sh(cd /tmp; ca=/workspace/ca.pem
curl -sS --cacert $ca $AT/hello
git -c http.sslCAInfo=$ca clone -q $AT/c/.git && git -C c log --format=%s
/usr/bin/python3 -m venv --without-pip env; PYTHONPATH=$(echo /usr/share/python-wheels/pip-*) env/bin/python -m pip -q --cert $ca --retries 0 --disable-pip-version-check install -i $AT/simple a && env/bin/python -m a
node /workspace/npm install --silent --cafile $ca --registry $AT --no-audit --no-update-notifier --fetch-retries 0 b && node -e 'require("b")')sh"}};
  const auto with = [&](const Origin& allowed) {
    Json whole = request;
    whole["network"] = allowing({allowed.address()});
    return exec(whole);
  };
  const Json barred = with(origin);
  EXPECT_THAT(
      barred,
      has({{"stdout", {{"text", ""}}},
           {"network_refusals",
            {{{"host", "127.0.0.2"}, {"port", secure.port}, {"reason", "it is not on the allow-list"}}}}}));
  EXPECT_TRUE(secure.requests().empty());
  const Json allowed = with(secure);
  EXPECT_EQ(out(allowed), "hello\ngit\npip\nnpm\n") << err(allowed);
}

}  // namespace
}  // namespace pinfold::test
