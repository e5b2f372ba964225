#include "policy/common_secrets.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>

#include "base/files.hpp"

namespace pinfold::policy {
namespace {

struct SecretForm {
  /// In lower case, with a space between. Text that has none of them cannot match.
  std::string hints;
  std::string pattern;
  std::vector<std::string> split_hints = base::split(hints, ' ');
  /// It is compiled when first needed, by whichever thread that is.
  std::shared_ptr<const re2::RE2> compiled{};
  std::shared_ptr<std::once_flag> compiling = std::make_shared<std::once_flag>();
};

std::vector<SecretForm> secret_forms() {
  // How a secret's name ends. "max_tokens" and "--password-file" end otherwise, and so stay readable.
  const std::string name =
      R"((?:(?i:password|passwd|passphrase|secret|token|credentials|[_"'-](?:pass|pwd|auth))"
      R"(|(?:api|access|account|secret|private|auth|license|encryption)[_-]?key)|[A-Z]_KEY|\bPASS))"
      R"((?i:_?\d+|_(?:base|prod|production|dev|test|staging|value|old|new))?)";
  const std::string name_hints = "pass secret token credentials pwd auth key";
  // A variable or a command in a value's place is no secret, and a reviewer needs to see it. The quote may be
  // one that closes, so a value with a space in it ends where another command or a call could begin.
  const std::string quoted =
      R"re(\\?"([^\s"\\$`;|&),](?:[^\s"\\$`]|\\\S|\$+[^\s("$`])*)"|'([^\s';|&),][^\s']*)')re"
      R"re(|\\?"([^\s"\\$`;|&),][^"\\$`\n;|&()]*)|'([^\s';|&),][^'\n;|&()]*))re";
  // The rest of one command, which may go on after a backslash.
  const std::string arguments = R"re((?:[^\n|;&]|\\\r?\n)*?\s)re";
  const std::string bare_letter = R"re([^\s"'`&;|<>()\\])re";
  const std::string bare = R"re(([^\s"'`&;|<>()\\$={\[-])re" + bare_letter + "*)";
  const std::string value = "(?:" + quoted + "|" + bare + ")";
  // In JSON that is itself inside quotes, an escaped quote ends the value.
  const std::string escaped = R"re(\\"([^"\\\n]+))re";
  return {
      // Headers.
      {"authorization",
       R"re((?i)authorization\\?["']?[ \t]*[:=,][ \t]*\\?["']?(?:[a-z-]{3,16} +([\w.~+/=:-]{7,})|([\w.~+/=:-]{10,})))re"},
      {"bearer", R"re((?i)\bbearer +([\w.~+/=-]{12,}))re"},
      {"cookie", R"re((?i)(?:\bcookie: *|--cookie[ =]["']?)([^\s"'`;$]+(?:; ?[^\s"'`;$=]+=[^\s"'`;$]*)*))re"},
      // URLs: a password, a token in the user's place, and a signature.
      {"://", R"re(://(?:[^/\s:@"']*:([^/\s"'`$][^/\s"'`]*)|([\w-]{20,}))@)re"},
      {"sig key=", R"re((?i)[?&](?:key|sig|[\w-]*signature)=([\w.~+/%=-]{12,}))re"},
      // Assignments, JSON, YAML and flags.
      {name_hints, name + R"re(\\?["']?\]?[ \t]*[:=][ \t]*(?:)re" + escaped + "|" + quoted + ")"},
      {name_hints, name + "(?:=" + bare + R"re(|: *([\w.~+/=@!#%^*-]{7,})| += *([\w+/=-]{16,})))re"},
      {name_hints, R"re((?:^|\s)-[\w-]*)re" + name + R"re([ \t]+)re" + value},
      {"_key", R"re(_key\\?["']?[ \t]*[:=][ \t]*\\?["']?([A-Za-z]*\d[\w+/=-]{19,}|[A-Za-z0-9+/=-]{24,}))re"},
      {"aws_ _authtoken",
       R"re((?i)(?:aws_secret_access_key|aws_session_token|_authtoken) +([\w.~+/=-]{12,}))re"},
      // Short flags, which mean a password only to some programs.
      {"curl",
       R"re(\bcurl\b)re" + arguments +
           R"re((?:-[a-zA-Z]*u|--user|--proxy-user)[ =]?["']?(?:[^\s:"']*:([^\s"'`$][^\s"'`]*)|([\w-]{16,}):))re"},
      {"curl", R"re(\bcurl\b)re" + arguments + R"re(-b ?["']?[\w.-]+=)re" + bare},
      {"mysql mariadb", R"re(\b(?:mysql|mariadb))re" + arguments + "-p" + value},
      {"sshpass login", R"re(\b(?:sshpass\s|login\b)re" + arguments + ")-p ?" + value},
      {"redis-cli", R"re(\bredis-cli\b)re" + arguments + "-a " + value},
      {"--password-stdin --with-token sudo", R"re(\becho +(?:-n +)?)re" + value + R"re( *\| *(?:sudo -S|)re" +
                                                 arguments + "--(?:password-stdin|with-token))"},
      // Tokens that say what they are.
      {"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox hf_ npm_ pypi-a aiza ya29.",
       R"re(\b(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_live_|[sr]k_test_|xox[abeprs]-|pypi-A|AIza|ya29\.)([\w-]{16,})|\b(?:hf|npm)_([A-Za-z0-9]{30,}))re"},
      {"akia asia", R"re(\b(?:AKIA|ASIA)([A-Z0-9]{16})\b)re"},
      {"eyj", R"re(\beyJ([\w-]{8,}\.[\w-]{8,}\.[\w-]*))re"},
      {"key-----",
       R"re(BEGIN [A-Z ]*PRIVATE KEY-----((?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,})*)(?:(?:\s|\\[nr])*([A-Za-z0-9+/=]+)(?:\s|\\[nr])*-----END)?)re"},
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
    std::call_once(*form.compiling,
                   [&form] { form.compiled = std::make_shared<re2::RE2>(form.pattern, re2::RE2::Latin1); });
    patterns.push_back(form.compiled.get());
  }
  return patterns;
}

}  // namespace pinfold::policy
