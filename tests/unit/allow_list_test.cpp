// Allow-lists, addresses and HTTP heads as values. Nothing here makes a connection.
#include <gmock/gmock.h>

#include "base/hosts.hpp"
#include "isolation/proxy/addresses.hpp"
#include "isolation/proxy/http.hpp"
#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::test {
namespace {

using Entries = std::vector<std::string>;

TEST(AllowList, EachHostHasOneForm) {
  for (const auto& [given, normal] :
       std::map<std::string, std::string>{{"Example.ORG.", "example.org"},
                                          {"*.A.b:0443", "*.a.b:443"},
                                          {"[2001:DB8:0::1]:80", "[2001:db8::1]:80"},
                                          {"[::ffff:7f00:1]", "127.0.0.1"},
                                          {"1.2.3.4.", "1.2.3.4"}})
    EXPECT_EQ(base::parse_allowed(given).text(), normal);
  for (const std::string& bad : Entries{"",
                                        "**",
                                        "*:0",
                                        "*.",
                                        "a.*.b",
                                        "*a.b",
                                        "*.1.2.3.4",
                                        "a..b",
                                        ".a",
                                        "a:",
                                        "a:0",
                                        "a:65536",
                                        "a:+1",
                                        "a b",
                                        "a/b",
                                        "https://a",
                                        "u@a",
                                        "::1",
                                        "[::1%lo]",
                                        "[a]",
                                        "127.1",
                                        "2130706433",
                                        "0x7f.0.0.1",
                                        "0177.0.0.1",
                                        "a.0x1",
                                        "10.0.0.0/8",
                                        "bücher.example",
                                        std::string("a\0.b", 4),
                                        std::string(64, 'a')})
    EXPECT_THROW(base::parse_allowed(bad), base::Failure) << bad;
}

TEST(AllowList, MatchesWholeLabelsAndPorts) {
  const Entries list{"example.org", "*.example.net:8443", "10.0.0.1:22", "[::1]", "*.b.example.com"};
  for (const char* allowed : {"example.org:80", "EXAMPLE.org.:443", "example.org", "a.b.example.net:8443",
                              "10.0.0.1:22", "[::1]:80", "*.a.b.example.com", "*.b.example.com:80"})
    EXPECT_TRUE(base::allows(list, base::parse_allowed(allowed))) << allowed;
  for (const char* barred : {"example.org:22", "a.example.org", "badexample.org", "example.org.evil.test",
                             "example.net:8443", "badexample.net:8443", "a.example.net", "a.example.net:443",
                             "110.0.0.1:22", "10.0.0.1", "[::1]:1", "*.example.org", "*.example.com"})
    EXPECT_FALSE(base::allows(list, base::parse_allowed(barred))) << barred;
}

TEST(AllowList, AStarAloneIsAnyNameAndNoAddress) {
  const Entries list{"*", "*:8443"};
  for (const char* allowed : {"example.org", "a:8443", "*.example.org:80", "*", "*:8443"})
    EXPECT_TRUE(base::allows(list, base::parse_allowed(allowed))) << allowed;
  for (const char* barred : {"example.org:22", "127.0.0.1", "10.0.0.1:8443", "[::1]:80", "*:22"})
    EXPECT_FALSE(base::allows(list, base::parse_allowed(barred))) << barred;
  EXPECT_FALSE(base::allows({"*.org"}, base::parse_allowed("*")));
}

TEST(AllowList, ARequestCanOnlyNarrowItsProfiles) {
  const auto planned = [](const std::string& network, const ExecRequest& request) -> std::string {
    const policy::Parsed parsed = parse_on_paper(
        "[profiles.p]\ncallers = 0\nbackends = [\"namespace\", \"docker\", \"native\"]\nnative_root = "
        "true\nnetwork = " +
        network);
    if (!parsed.policy) return "bad policy";
    try {
      const auto plan = policy::decide(std::make_shared<policy::Policy>(*parsed.policy), {}, {}, request);
      return std::string(name_of(plan.network)) + (plan.allow_hosts.empty() ? "" : " " + plan.allow_hosts[0]);
    } catch (const Error& error) {
      return std::string(name_of(error.code()));
    }
  };
  const std::string list = R"({ allow = ["*.Example.org"] })";
  const ExecRequest narrower{.command = ":", .allow_hosts = {"A.example.org:443"}};
  EXPECT_EQ(planned(list, {.command = ":"}), "allow *.example.org");
  EXPECT_EQ(planned(list, narrower), "allow a.example.org:443");
  EXPECT_EQ(planned(list, {.command = ":", .network = Network::kNone}), "none");
  EXPECT_EQ(planned(list, {.command = ":", .allow_hosts = {"example.org"}}), "POLICY_DENIED");
  EXPECT_EQ(planned(list, {.command = ":", .network = Network::kHost}), "POLICY_DENIED");
  EXPECT_EQ(planned(list, {.command = ":", .backend = Backend::kNative}), "POLICY_DENIED");
  EXPECT_EQ(planned("{ max = " + list + " }", {.command = ":"}), "none");
  EXPECT_EQ(planned("{ max = " + list + " }", narrower), "allow a.example.org:443");
  EXPECT_EQ(planned(R"("host")", narrower), "allow a.example.org:443");
  EXPECT_EQ(planned(R"("host")", {.command = ":", .backend = Backend::kNative, .allow_hosts = {"a"}}),
            "COMMAND_UNAVAILABLE");
  for (const char* below : {R"("none")", R"("bridge")"}) EXPECT_EQ(planned(below, narrower), "POLICY_DENIED");
  for (const std::string& bad :
       Entries{R"("allow")", R"({ allow = ["a*"] })", R"({ allow = [], max = "host" })",
               R"({ default = { allow = ["a"] }, max = )" + list + " }"})
    EXPECT_EQ(planned(bad, narrower), "bad policy") << bad;
}

TEST(Addresses, OnlyGlobalUnicastIsPublic) {
  for (const char* open :
       {"1.1.1.1", "172.32.0.1", "100.128.0.1", "223.255.255.255", "[2606:4700::1]", "[64:ff9b::101:101]"})
    EXPECT_TRUE(proxy::is_public(open)) << open;
  for (const char* closed :
       {"0.0.0.0", "127.0.0.2", "10.1.2.3", "172.31.255.255", "192.168.0.1", "169.254.0.1", "100.64.0.1",
        "224.0.0.1", "255.255.255.255", "[::]", "[::1]", "[fe80::1]", "[fd00::1]", "[ff02::1]", "[::7f00:1]",
        "[64:ff9b::7f00:1]", "[2002:7f00:1::]", "[2001::1]", "name"})
    EXPECT_FALSE(proxy::is_public(closed)) << closed;
}

TEST(Addresses, ANameLeadsOnlyToPublicAddressesOrListedOnes) {
  const Entries list{"*.example.org", "10.0.0.7:443"};
  int look_ups = 0;
  proxy::Addresses answer;
  const proxy::Resolver stand_in{[&](const std::string&) { return ++look_ups, answer; },
                                 [] { return proxy::Addresses{"9.9.9.9"}; }};
  const auto choose = [&](const char* target) {
    return proxy::addresses_for(
        base::parse_authority(target), [&](const base::Authority& one) { return base::allows(list, one); },
        stand_in);
  };
  EXPECT_THROW(choose("secret.evil.test:443"), base::Failure);
  EXPECT_EQ(choose("10.0.0.7:443"), Entries{"10.0.0.7"});
  EXPECT_EQ(look_ups, 0);
  answer = {"127.0.0.1", "1.1.1.1", "9.9.9.9", "10.0.0.7", "[fe80::1]"};
  EXPECT_EQ(choose("a.example.org:443"), (Entries{"1.1.1.1", "10.0.0.7"}));
  EXPECT_EQ(look_ups, 1);
  answer = {"10.0.0.7", "9.9.9.9"};
  EXPECT_THROW(choose("a.example.org:80"), base::Failure);
}

TEST(ProxyHttp, ARequestGoesToTheHostInItsAddressWhateverItsHeadersSay) {
  const proxy::Request request = proxy::read_request(
      "GET HTTP://A.test:81?q HTTP/1.1\r\nHost: b\r\nProxy-Authorization: x\r\nConnection: keep-alive\r\nX: "
      "y\r\n\r\n",
      {});
  EXPECT_EQ(request.target.text(), "a.test:81");
  EXPECT_EQ(request.head, "GET /?q HTTP/1.1\r\nHost: a.test:81\r\nX: y\r\nConnection: close\r\n\r\n");
  for (const std::string line : {"CONNECT a.test", "GET http://a.test@b.test/", "GET http://a.test#@b.test/",
                                 "GET https://a.test/", "GET /absent", "GET", "GET http:///"})
    EXPECT_THROW(proxy::read_request(line + " HTTP/1.1\r\n\r\n", {}), base::Failure) << line;
}

TEST(ProxyHttp, ARouteStaysUnderItsPath) {
  const std::vector<proxy::Route> routes{{"r", "api.test", 443, "/v1", "X-Key", "secret"}};
  const auto read = [&](const std::string& line) {
    return proxy::read_request(line + " HTTP/1.1\r\nx-key: mine\r\n\r\n", routes);
  };
  EXPECT_EQ(read("GET /r/a..b?c=../d").head,
            "GET /v1/a..b?c=../d HTTP/1.1\r\nHost: api.test\r\nX-Key: secret\r\nConnection: close\r\n\r\n");
  for (const char* line : {"TRACE /r/", "GET /r/../x", "GET /r/%2E%2e/x", "GET /r/a/.%252e%2fx",
                           "GET /r/..;/x", "GET /r/a\\..\\x", "GET /r2", "GET /r@evil.test/"})
    EXPECT_THROW(read(line), base::Failure) << line;
}

TEST(ProxyHttp, AResponseSaysThatTheConnectionCloses) {
  std::string bytes = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: keep-";
  std::string passed;
  EXPECT_FALSE(proxy::pass_response_heads(bytes, passed));
  EXPECT_TRUE(proxy::pass_response_heads(bytes += "alive\r\nContent-Length: 4\r\n\r\nbody", passed));
  EXPECT_EQ(
      passed + bytes,
      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody");
}

}  // namespace
}  // namespace pinfold::test
