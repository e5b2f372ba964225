#include "policy/common_secrets.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <memory>
#include <string>

#include "base/files.hpp"

namespace pinfold::policy {
namespace {

struct SecretForm {
  /// In lower case, with a space between. Text that has none of them cannot match.
  std::string hints;
  std::string pattern;
  std::vector<std::string> split_hints = base::split(hints, ' ');
  std::shared_ptr<const re2::RE2> compiled{};
};

std::vector<SecretForm> secret_forms() {
  // How a secret's name ends. "max_tokens" and "--password-file" end otherwise, and so stay readable.
  const std::string name =
      R"((?:(?i:password|passwd|passphrase|secret|token|credentials|[_-](?:pass|pwd|auth))"
      R"(|(?:api|access|account|secret|private|auth|license|encryption)[_-]?key)|[A-Z]_KEY))";
  const std::string name_hints = "pass secret token credentials pwd auth key";
  // A variable or a command in a value's place is no secret, and a reviewer needs to see it.
  const std::string quoted =
      R"re(\\?"([^\s"\\$`;|&)](?:[^"\\$`\n]|\\[^\n]|\$+[^("$`\n])*)|'([^\s';|&)][^'\n]*))re";
  const std::string bare_letter = R"re([^\s"'`&;|<>()\\])re";
  const std::string bare = R"re(([^\s"'`&;|<>()\\$={\[-])re" + bare_letter + "*)";
  const std::string value = "(?:" + quoted + "|" + bare + ")";
  // In JSON that is itself inside quotes, an escaped quote ends the value.
  const std::string escaped = R"re(\\"([^"\\\n]+))re";
  return {
      // Headers.
      {"authorization",
       R"re((?i)authorization\\?["']?[ \t]*[:=,][ \t]*\\?["']?(?:bearer |basic |token |apikey |negotiate )? *([\w.~+/=:-]{7,}))re"},
      {"bearer", R"re((?i)\bbearer +([\w.~+/=-]{12,}))re"},
      {"cookie", R"re((?i)(?:\bcookie: *|--cookie[ =]["']?)([^\s"'`;$]+(?:; ?[^\s"'`;$=]+=[^\s"'`;$]*)*))re"},
      // URLs: a password, a token in the user's place, and a signature.
      {"://", R"re(://(?:[^/\s:@"']*:([^/\s"'`$][^/\s"'`]*)|([\w-]{20,}))@)re"},
      {"sig key=", R"re((?i)[?&](?:key|sig|[\w-]*signature)=([\w.~+/%=-]{12,}))re"},
      // Assignments, JSON, YAML and flags.
      {name_hints, name + R"re(\\?["']?\]?[ \t]*[:=][ \t]*(?:)re" + escaped + "|" + quoted + ")"},
      {name_hints, name + "(?:=" + bare + R"re(|: *([\w.~+/=@!#%^*-]{7,})| += *([\w+/=-]{16,})))re"},
      {name_hints, R"re((?:^|\s)-[\w-]*)re" + name + R"re([ \t]+)re" + value},
      {"aws_ _authtoken",
       R"re((?i)(?:aws_secret_access_key|aws_session_token|_authtoken) +([\w.~+/=-]{12,}))re"},
      // Short flags, which mean a password only to some programs.
      {"curl",
       R"re(\bcurl\b[^\n|;&]*?\s(?:-[a-zA-Z]*u|--user|--proxy-user)[ =]?["']?[^\s:"']*:([^\s"'`$][^\s"'`]*))re"},
      {"mysql mariadb", R"re(\b(?:mysql|mariadb)[^\n|;&]*?\s-p)re" + value},
      {"sshpass login", R"re(\b(?:sshpass|login\b[^\n|;&]*?)\s-p ?)re" + value},
      {"redis-cli", R"re(\bredis-cli\b[^\n|;&]*?\s-a )re" + value},
      // Tokens that say what they are.
      {"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox hf_ npm_ pypi-a aiza ya29.",
       R"re(\b(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_live_|[sr]k_test_|xox[abeprs]-|pypi-A|AIza|ya29\.)([\w-]{16,})|\b(?:hf|npm)_([A-Za-z0-9]{30,}))re"},
      {"akia asia", R"re(\b(?:AKIA|ASIA)([A-Z0-9]{16})\b)re"},
      {"eyj", R"re(\beyJ([\w-]{8,}\.[\w-]{8,}\.[\w-]*))re"},
      {"key-----", R"re(BEGIN [A-Z ]*PRIVATE KEY-----([A-Za-z0-9+/=\s\\]+))re"},
  };
}

}  // namespace

std::vector<const re2::RE2*> common_secret_patterns(std::string_view text) {
  static std::vector<SecretForm> forms = secret_forms();
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  const auto is_there = [&lower](const std::string& hint) { return lower.find(hint) != std::string::npos; };
  std::vector<const re2::RE2*> patterns;
  for (SecretForm& form : forms) {
    if (std::ranges::none_of(form.split_hints, is_there)) continue;
    if (!form.compiled) form.compiled = std::make_shared<re2::RE2>(form.pattern, re2::RE2::Latin1);
    patterns.push_back(form.compiled.get());
  }
  return patterns;
}

}  // namespace pinfold::policy
