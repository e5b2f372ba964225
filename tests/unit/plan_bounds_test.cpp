// No request yields a plan wider than its profile. The bounds are stated here afresh, from the file's text.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "pinfold/error.hpp"
#include "policy/plan.hpp"
#include "tests/support/host.hpp"
#include "tests/support/policy.hpp"
#include "tests/support/property.hpp"

namespace pinfold::test {
namespace {

template <class T>
T any_of(std::initializer_list<T> values) {
  return *rc::gen::resize(100, rc::gen::elementOf(std::vector<T>(values)));
}

/// Mostly unset, or few requests would be allowed.
template <class T>
std::optional<T> sometimes(std::initializer_list<T> values) {
  return any_of({0, 0, 0, 1}) == 1 ? std::optional(any_of(values)) : std::nullopt;
}

struct Written {
  std::vector<std::string> backends = any_of<std::vector<std::string>>(
      {{"namespace"}, {"docker"}, {"namespace", "docker", "native"}, {"native"}});
  std::string network = any_of<std::string>({"none", "bridge", "host"});
  std::string execute = any_of<std::string>({"allow", "allow", "confirm", "deny"});
  std::string writes = any_of<std::string>({"allow", "deny"});
  std::uint64_t memory = any_of<std::uint64_t>({64 << 20, 128 << 20});
  std::uint64_t most = any_of<std::uint64_t>({8, 16});

  [[nodiscard]] policy::Shared load() const {
    const std::string text =
        fmt::format(R"([profiles.p]
callers = ["ann", "root"]
backends = ["{0}"]
network = {{ max = "{1}" }}
execute = "{2}"
writes = "{3}"
memory = {4}
workspaces = "/srv/a"
images = ["ok/*", "ok/first"]
pids = {{ default = 8, max = {5} }}
cpus = {5}
timeout = {{ max = {5} }}
capture = {5}
save = {{ max = {5} }}
body_chars = {5}
env = {{ passed = ["A*"], barred = ["AB"], set = {{ AS = "set" }} }}
[profiles.wide]
callers = ["@agents"]
execute = "allow"
workspaces = "/")",
                    fmt::join(backends, R"(", ")"), network, execute, writes, memory, most);
    return std::make_shared<policy::Policy>(parse_on_paper(text).policy.value());
  }
};

SandboxRequest any_place() {
  SandboxRequest place{
      .backend = sometimes({Backend::kNamespace, Backend::kNative, Backend::kDocker}),
      .profile = sometimes<std::string>({"p", "p", "wide"}),
      .image = sometimes<std::string>({"ok/a", "bad"}),
      .workspace = sometimes<std::string>({"/srv/a", "/srv/a/b/", "/srv/ab", "/srv/a/../b", "/"}),
      .network = sometimes({Network::kNone, Network::kHost, Network::kBridge}),
      .limits = {sometimes({8.0, 8.5, 17.0}), sometimes<std::uint64_t>({64 << 20, (64 << 20) + 1}),
                 sometimes<std::uint64_t>({9, 16, 17})},
      .command_timeout_seconds = sometimes({1.0, 1000.0})};
  if (const auto path = sometimes<std::string>({"/srv/a/lib", "/etc"})) place.read_only_paths = {*path};
  return place;
}

ExecRequest any_command() {
  ExecRequest request{.command = "true",
                      .timeout_seconds = sometimes({1.0, 1e9}),
                      .capture = {sometimes<std::uint64_t>({8, 17}), {}, sometimes<std::uint64_t>({8, 17})},
                      .body_limits = {sometimes<std::uint64_t>({8, 17})}};
  if (const auto name = sometimes<std::string>({"A", "AB", "AS", "B"})) request.env[*name] = "asked";
  return request;
}

void check_place(const Written& file, const policy::Plan& plan, std::uint32_t uid) {
  RC_ASSERT(plan.profile->name == "p");
  RC_ASSERT(std::ranges::count(file.backends, name_of(plan.backend)) == 1);
  RC_ASSERT(plan.backend != Backend::kNative ||
            (uid != 0 && (file.writes == "allow" || plan.writes == Writes::kDeny)));
  RC_ASSERT(plan.network == Network::kNone || file.network == "host" ||
            name_of(plan.network) == file.network);
  RC_ASSERT(plan.image.value_or("ok/").starts_with("ok/") && !plan.other_users);
  RC_ASSERT(plan.request.workspace.value_or("/srv/a") == "/srv/a" || plan.request.workspace == "/srv/a/b/");
  RC_ASSERT(std::ranges::count(plan.request.read_only_paths, "/etc") == 0);
  RC_ASSERT(plan.limits.memory_bytes.value() <= file.memory && plan.limits.pids.value() <= file.most);
  RC_ASSERT(plan.limits.cpus.value() <= static_cast<double>(file.most) &&
            plan.limits.scratch_bytes < file.memory);
}

void check_command(const Written& file, const policy::Plan& plan) {
  RC_ASSERT(file.execute == "allow" || (file.execute == "confirm" && plan.confirm));
  RC_ASSERT(plan.timeout.seconds <= static_cast<double>(file.most));
  RC_ASSERT(std::max({plan.head_bytes, plan.tail_bytes, plan.save_bytes, plan.max_chars,
                      plan.preview_chars}) <= file.most);
  RC_ASSERT(plan.request.env.at("AS") == "set" && !plan.request.env.contains("AB") &&
            !plan.request.env.contains("B"));
  RC_ASSERT(file.writes == "allow" || plan.effective_writes() == Writes::kDeny);
}

TEST(Plan, IsNeverWiderThanItsProfileEvenInASandboxMadeUnderAnotherPolicy) {
  int fresh = 0;
  int lasting = 0;
  for_all([&] {
    for (int round = 0; round < 4; ++round) {
      const Written file;
      const policy::Caller caller{.uid = any_of({1000U, 1000U, 0U})};
      const SandboxRequest place = any_place();
      ExecRequest request = any_command();
      const bool in_sandbox = any_of({true, false});
      if (!in_sandbox) {
        std::tie(request.backend, request.profile, request.image, request.workspace, request.read_only_paths,
                 request.network, request.limits) =
            std::tie(place.backend, place.profile, place.image, place.workspace, place.read_only_paths,
                     place.network, place.limits);
      }
      try {
        const policy::Plan plan =
            in_sandbox ? policy::decide_within(
                             file.load(), caller, policy::decide_sandbox(Written().load(), {}, caller, place),
                             {.command_timeout_seconds = place.command_timeout_seconds}, request)
                       : policy::decide(file.load(), {}, caller, request);
        check_place(file, plan, caller.uid);
        check_command(file, plan);
        ++(in_sandbox ? lasting : fresh);
      } catch (const Error&) {
        continue;
      }
    }
  });
  EXPECT_GT(fresh, 50);
  EXPECT_GT(lasting, 10);
}

}  // namespace
}  // namespace pinfold::test
