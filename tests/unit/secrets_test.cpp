// The common forms of secrets. Every value here is made up.
#include "policy/redactor.hpp"
#include "tests/support/host.hpp"

namespace pinfold::test {
namespace {

std::string redacted(const std::string& text) { return policy::Redactor({}, true).redact(text); }

TEST(CommonSecrets, GoAndLeaveTheRestReadable) {
  const std::string secret = "Zq81xKf0Lm3Tv7Wc5Ry2Bn9Hd4Jg6Ps0Aa11";
  for (const std::string form : {"curl -H 'Authorization: Bearer %' https://example.org",
                                 "curl -H \"authorization: Basic %\" x",
                                 "curl -H 'X-Api-Key: %' x",
                                 "curl -H 'Cookie: %' x",
                                 "curl -u ann:% x",
                                 "git clone https://ann:%@example.org/a.git",
                                 "git clone https://%@example.org/a.git",
                                 "psql postgres://ann:%@db/main",
                                 "curl 'https://example.org/?a=1&access_token=%&b=2'",
                                 "login --password % --user ann",
                                 "tool --api-key=% run",
                                 "mysql -u ann -p% main",
                                 "sshpass -p % ssh x",
                                 "GITHUB_TOKEN=% make",
                                 "export DB_PASSWORD='%'; make",
                                 "AWS_SECRET_ACCESS_KEY=\"%\" aws s3 ls",
                                 R"({"password": "%", "user": "ann"})",
                                 R"(curl -d "{\"client_secret\":\"%\"}" x)",
                                 "connect(api_key='%')",
                                 "curl x \\\n  -u ann:%",
                                 "curl -u %: x",
                                 "curl -b session=% x",
                                 "curl -H 'Authorization: Api-Key %' x",
                                 "echo % | docker login --password-stdin",
                                 "SECRET_KEY_BASE=% rails",
                                 "PASS=% x",
                                 R"({"pwd": "%"})",
                                 "openai_key = '%'",
                                 "-----BEGIN PRIVATE KEY-----%\n-----END PRIVATE KEY-----",
                                 "password: %",
                                 "echo ghp_% | gh auth login",
                                 "use sk-% now",
                                 "use hf_% now"}) {
    const auto with = [&form](const std::string& value) {
      return std::string(form).replace(form.find('%'), 1, value);
    };
    EXPECT_EQ(redacted(with(secret)), with("[redacted]"));
  }
}

TEST(CommonSecrets, WhatOnlyLooksLikeOneStays) {
  for (const char* text :
       {"llm --max_tokens 100", "docker login --password-stdin", "grep -r password src",
        "TOKEN=$(cat file) make", "curl -H \"Authorization: Bearer $TOKEN\" x", "mkdir -p build",
        "git checkout 692e43a0692e43a0692e43a0692e43a0", "ssh ann@example.org",
        "curl http://localhost:8000/a@b", "pip install scikit-learn", "sort --key=2 file"})
    EXPECT_EQ(redacted(text), text);
}

TEST(CommonSecrets, ACommandThatFollowsOneIsNotHidden) {
  for (const char* text :
       {"TOKEN=abcdefgh; rm -r data", "TOKEN=abcdefgh && rm -r data", "TOKEN=\"$(rm -r data)\"",
        "x --password abcdefgh\nrm -r data", R"(echo "token="a; rm -r data; echo "b")",
        R"(print("token:",1); os.system("rm -r data"))", "echo -----BEGIN PRIVATE KEY-----\nrm -r data"})
    EXPECT_THAT(redacted(text), HasSubstr("rm -r data"));
}

}  // namespace
}  // namespace pinfold::test
