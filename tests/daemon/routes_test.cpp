// A secret that the proxy adds on a sandbox's behalf.
#include "base/sha256.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/origin.hpp"

namespace pinfold::test {
namespace {

class Routes : public Served {
 protected:
  void SetUp() override {
    write_text(keys.path() / "key", "\xEF\xBB\xBFs3cret-value\r\n");
    fs::permissions(keys.path() / "key", fs::perms(0600));
    fs::create_directories(api.folder() / "v1");
    write_text(api.folder() / "v1/models", "a list\n");
    serve({.policy = routing_to(api, api.folder() / "ca.pem")});
  }
  [[nodiscard]] std::string routing_to(const Origin& server, const std::string& ca_file) const {
    return fmt::format(R"([profiles.p]
callers = "$self"
execute = "allow"
workspaces = "/"
network = {{ allow = ["{}"] }}
[profiles.p.routes.my-api]
upstream = "https://{}/v1/"
value_file = "{}/key"
prefix = "Bearer "
{})",
                       other.address(), server.address(), keys.path().native(),
                       ca_file.empty() ? "" : "ca_file = \"" + ca_file + "\"");
  }

  TempDir keys;
  Origin api{"IP:127.0.0.2"};
  Origin other;
};

TEST_F(Routes, AddASecretThatTheSandboxAndTheLogNeverSee) {
  const Json result = exec({{"command",
                             "curl -si -H 'authorization: mine' -H 'Host: elsewhere' "
                             "$PINFOLD_ROUTE_MY_API/models; env; cat key /proc/*/environ; ls"},
                            {"workspace", keys.path()}});
  EXPECT_THAT(out(result),
              ::testing::AllOf(HasSubstr("\r\n\r\na list\n"), HasSubstr("key\n"), Not(HasSubstr("s3cret"))));
  EXPECT_THAT(api.requests().at(0),
              has({{"path", "/v1/models"},
                   {"headers", {{"authorization", {"Bearer s3cret-value"}}, {"host", {api.address()}}}}}));
  EXPECT_THAT(daemon->records("network.close").at(0), has({{"route", "my-api"}, {"to_port", api.port}}));
  EXPECT_THAT(Json(daemon->records()).dump(), Not(HasSubstr("s3cret")));
  EXPECT_THAT(out(exec("curl -sk https://" + api.address() + "/v1/models; echo $?")), "56\n");
  EXPECT_EQ(
      out(exec({{"command", "curl -s http://127.0.0.1:13128/my-api/models; echo $?"}, {"network", "none"}})),
      "7\n");
}

TEST_F(Routes, NoLastingSandboxCanSeeASecretReplaced) {
  const TempDir elsewhere;
  const fs::path link = elsewhere.path() / "link";
  fs::create_directory_symlink(keys.path(), link);
  for (const fs::path& folder : {keys.path(), link}) {
    EXPECT_THAT(wire->call("sandbox.create", {{"workspace", folder}}),
                refused("POLICY_DENIED", "a route's secret"));
    EXPECT_THAT(wire->call("sandbox.create", {{"read_only_paths", {folder}}}),
                refused("POLICY_DENIED", "a route's secret"));
  }
  const std::string box = create();
  fs::copy_file(keys.path() / "key", keys.path() / "next");
  daemon->reload(routing_to(api, "") +
                 fmt::format("[profiles.p.routes.next]\nupstream = \"https://{}\"\nvalue_file = \"{}/next\"",
                             api.address(), keys.path().native()));
  EXPECT_THAT(exec_in(box, "true").dump(), HasSubstr("a new secret to hide"));
}

TEST_F(Routes, NoLastingSandboxSeesALinkOnTheWayToASecretOrWhereItLeadsLater) {
  const TempDir between;
  const fs::path key = keys.path() / "key";
  fs::rename(key, keys.path() / "first");
  fs::create_directory_symlink(keys.path(), between.path() / "back");
  fs::create_symlink(between.path() / "back/first", key);
  daemon->reload(routing_to(api, ""));
  EXPECT_THAT(wire->call("sandbox.create", {{"workspace", between.path()}}),
              refused("POLICY_DENIED", "a route's secret"));

  const std::string box = create();
  const auto rotate_to = [&](const fs::path& file, const std::string& comment) {
    fs::copy_file(key, file);
    fs::remove(key);
    fs::create_symlink(file, key);
    daemon->reload(routing_to(api, "") + comment);
  };
  rotate_to(keys.path() / "second", "# 2");
  EXPECT_THAT(exec_in(box, "true"), has({{"exit_code", 0}}));
  rotate_to(workspace / "third", "# 3");
  EXPECT_THAT(exec_in(box, "cat third"), refused("POLICY_DENIED", "a new secret to hide"));
}

TEST_F(Routes, AConnectionEndsWithItsClient) {
  const std::string box = create();
  exec_in(box, "curl -s -m 1 -H 'Content-Length: 5' -X POST $PINFOLD_ROUTE_MY_API");
  EXPECT_TRUE(eventually([&] { return daemon->records("network.close").size() == 1; }));
}

TEST_F(Routes, CarryLargeBodiesBothWays) {
  const std::string content = noise(3'000'000);
  write_text(api.folder() / "v1/large", content);
  EXPECT_EQ(out(exec("curl -s $PINFOLD_ROUTE_MY_API/large | curl -s --data-binary @- $PINFOLD_ROUTE_MY_API")),
            base::sha256_of(content));
}

TEST_F(Routes, ARedirectTakesNoSecretAlong) {
  exec(fmt::format("curl -sL -X DELETE -H 'To: http://{}/there' --max-redirs 1 $PINFOLD_ROUTE_MY_API",
                   other.address()));
  ASSERT_EQ(other.requests().size(), 1U);
  EXPECT_FALSE(other.requests()[0]["headers"].contains("authorization"));
}

TEST_F(Routes, SendNothingToAServerThatIsNotVerified) {
  const Origin misnamed("IP:127.0.0.3");
  for (const std::string& policy : {routing_to(api, ""), routing_to(api, misnamed.folder() / "ca.pem"),
                                    routing_to(misnamed, misnamed.folder() / "ca.pem")}) {
    daemon->reload(policy);
    EXPECT_THAT(out(exec("curl -s -w %{http_code} $PINFOLD_ROUTE_MY_API/models")),
                ::testing::ContainsRegex("certificate was not accepted.*502"));
  }
  EXPECT_TRUE(api.requests().empty() && misnamed.requests().empty());
}

TEST_F(Routes, AReloadTakesANewSecretButNotOneThatOthersCanRead) {
  const std::string box = create();
  const std::string policy = routing_to(api, api.folder() / "ca.pem");
  write_text(keys.path() / "key", "second");
  daemon->reload(policy + "\n");
  write_text(keys.path() / "key", "third");
  fs::permissions(keys.path() / "key", fs::perms(0640));
  daemon->reload(policy);
  EXPECT_THAT(daemon->take_complaints(), HasSubstr("mode 600"));
  EXPECT_EQ(out(exec_in(box, "curl -s $PINFOLD_ROUTE_MY_API/models")), "a list\n");
  EXPECT_THAT(api.requests().at(0), has({{"headers", {{"authorization", {"Bearer second"}}}}}));
}

}  // namespace
}  // namespace pinfold::test
