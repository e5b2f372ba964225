#include "policy/plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "pinfold/error.hpp"
#include "policy/caller_tools.hpp"
#include "policy/image.hpp"
#include "policy/place.hpp"
#include "policy/rules.hpp"
#include "policy/validate.hpp"
#include "protocol/views.hpp"

namespace pinfold::policy {
namespace {

/// More could not be sent: a result is one line.
constexpr std::uint64_t kMaxCaptureBytes = 16 << 20;
/// A lasting sandbox's variables are kept for its whole life.
constexpr std::size_t kMaxSandboxEnvBytes = 256 << 10;

/// Writes the choices into the request, so that a walk over its fields shows what will happen.
void fill_in(Plan& plan) {
  ExecRequest& request = plan.request;
  request.profile = plan.profile->name;
  request.backend = plan.backend;
  request.image = plan.image;
  request.network = plan.network;
  request.allow_hosts = plan.allow_hosts;
  request.limits = plan.limits;
  request.workspace_mode = plan.workspace_mode;
}

/// The fields of `request` that a plan fills in or adds to, and those that the log does not have otherwise.
ExecRequest own_choices_in(const ExecRequest& request) {
  ExecRequest asked{.interpreter = request.interpreter,
                    .max_tool_calls = request.max_tool_calls,
                    .backend = request.backend,
                    .profile = request.profile,
                    .image = request.image,
                    .read_only_paths = request.read_only_paths,
                    .network = request.network,
                    .allow_hosts = request.allow_hosts,
                    .limits = request.limits,
                    .user = request.user,
                    .capture = request.capture,
                    .body_limits = request.body_limits,
                    .shell = request.shell,
                    .writable_paths = request.writable_paths,
                    .workspace_mode = request.workspace_mode};
  for (const auto& [name, value] : request.env) asked.env.emplace(name, "");
  return asked;
}

Plan plan_sandbox(const Shared& policy, const Unavailable& unavailable, const Caller& caller,
                  ExecRequest request) {
  const Profile& profile = policy->profile_for(caller, request.profile);
  Plan plan{{.policy = policy, .profile = &profile}, std::move(request)};
  plan.asked = own_choices_in(plan.request);
  choose_place(unavailable, plan);
  if (!plan.traits().isolates && caller.uid == 0 && !profile.native_root)
    deny(profile, "native_root", "does not allow native commands as root");
  if (plan.permits(Permit::kSetId) && (caller.uid == 0 || (plan.traits().is_container && plan.other_users))) {
    throw Error(
        ErrorCode::kPolicyDenied,
        "the permit 'set_id' is not for root or a container's root, whose files would run as another user");
  }
  fill_in(plan);
  return plan;
}

void choose_output(const Profile& profile, Plan& plan) {
  const CaptureLimits& capture = plan.request.capture;
  const BodyLimits& body = plan.request.body_limits;
  const auto kept = [&](std::string_view name, const std::optional<std::uint64_t>& asked) {
    return std::min(within_ceiling(name, asked, profile, "capture", profile.capture_bytes), kMaxCaptureBytes);
  };
  plan.head_bytes = kept("capture.head_bytes", capture.head_bytes);
  plan.tail_bytes = kept("capture.tail_bytes", capture.tail_bytes);
  plan.save_bytes =
      within_ceiling("capture.save_bytes", capture.save_bytes, profile, "save", profile.save_bytes);
  plan.max_chars =
      within_ceiling("body_limits.max_chars", body.max_chars, profile, "body_chars", profile.body_chars);
  plan.preview_chars =
      std::min(plan.max_chars, within_ceiling("body_limits.preview_chars", body.preview_chars, profile,
                                              "preview_chars", profile.preview_chars));
  if (body.preview_chars > plan.max_chars) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("body_limits.preview_chars must not exceed max_chars, {}", plan.max_chars));
  }
}

void check_environment(const Profile& profile, const ExecRequest& request) {
  for (const auto& [name, value] : request.env) {
    const auto set = std::ranges::find(profile.env.set, name, &Named<std::string>::name);
    if (set != profile.env.set.end()) {
      // Even to the same value, or a caller could test guesses at it.
      deny(profile, "env.set", fmt::format("sets the variable {}, so a request cannot", name));
    }
    if (base::matches_any(name, profile.env.barred))
      deny(profile, "env.barred", fmt::format("bars the variable {:.100}", name));
    if (!base::matches_any(name, profile.env.passed))
      deny(profile, "env.passed", fmt::format("does not pass the variable {:.100}", name));
  }
}

void choose_environment(const Profile& profile, Plan& plan) {
  check_environment(profile, plan.request);
  for (const auto& [name, value] : profile.env.set) plan.request.env[name] = value;
}

/// A request's own values stand, and can gain it nothing.
void add_default_variables(const Profile& profile, Plan& plan) {
  auto& env = plan.request.env;
  if (plan.request.tty) env.emplace("TERM", "xterm-256color");
  if (plan.network != Network::kAllow) return;
  const std::string proxy = fmt::format("http://127.0.0.1:{}", base::kProxyPort);
  const auto add = [&](const std::string& name, const std::string& value) {
    if (env.emplace(name, value).second) plan.network_variables.push_back(name);
  };
  for (const char* name : {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}) add(name, proxy);
  for (const char* name : {"NO_PROXY", "no_proxy"}) add(name, "localhost,127.0.0.1,::1");
  add("NODE_USE_ENV_PROXY", "1");
  for (const Route& route : profile.routes) add(route.variable, fmt::format("{}/{}", proxy, route.name));
}

void check_user(const Plan& plan) {
  if (!plan.request.user || plan.other_users) return;
  if (!plan.image) throw Error(ErrorCode::kInvalidRequest, "user needs a sandbox with an image");
  deny(
      *plan.profile, "other_users",
      fmt::format("does not allow user on the {} back end{}", name_of(plan.backend),
                  plan.traits().is_container
                      ? ", where root is the host's: see --allow-docker-root, or other_users in a policy file"
                      : ""));
}

void choose_permission(const Profile& profile, Plan& plan) {
  if (profile.execute == Permission::kDeny) deny(profile, "execute", "denies running commands");
  if (profile.execute == Permission::kConfirm)
    plan.confirm = fmt::format("{} asks for confirmation of each command", profile.cite("execute"));
}

std::string ruling_on(const Profile& profile, const Match& match) {
  const Rule& rule = *match.rule;
  return fmt::format(
      "profile '{}' (rule, line {}) {} `{}`{}{}{}", profile.name, rule.line, verb_of(rule.action),
      fmt::join(rule.prefix, " "),
      match.certain ? ""
                    : ", which this could run, as it cannot be read with certainty (spell each command out)",
      rule.reason.empty() ? "" : ": ", rule.reason);
}

/// It needs all the command's variables.
void apply_rules(const Profile& profile, Plan& plan) {
  const std::vector<Match> matches = matching_rules(profile.rules, plan.request);
  for (const Match& match : matches) {
    if (match.rule->action == Permission::kWarn) plan.warned.push_back(ruling_on(profile, match));
  }
  if (matches.empty() || matches[0].rule->action == Permission::kWarn) return;
  plan.confirm = ruling_on(profile, matches[0]);
  if (matches[0].rule->action == Permission::kDeny) throw Error(ErrorCode::kPolicyDenied, *plan.confirm);
}

void choose_interpreter(const Profile& profile, Plan& plan) {
  ExecRequest& request = plan.request;
  request.language = request.language.value_or(Language::kPython);
  if (!request.interpreter)
    request.interpreter = profile.interpreters.at(static_cast<std::size_t>(*request.language));
  plan.max_tool_calls =
      within_ceiling("max_tool_calls", request.max_tool_calls, profile, "tool_calls", profile.tool_calls);
}

/// `of_sandbox` is the one that a lasting sandbox was made with.
void choose_shell(const Profile& profile, const std::optional<std::string>& of_sandbox, Plan& plan) {
  std::optional<std::string>& shell = plan.request.shell;
  bool automatic = false;
  for (const auto& named : {shell, of_sandbox, profile.shell}) {
    if (named && named != kAutoShell) {
      shell = named;
      return;
    }
    automatic = automatic || named;
  }
  shell = automatic ? kAutoShell : kDefaultShell;
}

void plan_command(std::optional<double> sandbox_seconds, const std::optional<std::string>& sandbox_shell,
                  Plan& plan) {
  const Profile& profile = *plan.profile;
  check_user(plan);
  if (plan.request.code) choose_interpreter(profile, plan);
  if (plan.request.command) choose_shell(profile, sandbox_shell, plan);
  choose_permission(profile, plan);
  choose_environment(profile, plan);
  add_default_variables(profile, plan);
  add_tool_variables(plan);
  add_image_defaults(plan);
  apply_rules(profile, plan);
  choose_output(profile, plan);
  plan.timeout = combine_timeouts(profile.timeout_seconds, sandbox_seconds, plan.request.timeout_seconds);
  plan.request.timeout_seconds = plan.timeout.seconds;
}

/// Checks the `env` and `user` that a lasting sandbox gives to its calls.
void check_defaults(const Plan& sandbox) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : sandbox.request.env) bytes += name.size() + value.size();
  if (bytes > kMaxSandboxEnvBytes)
    throw Error(ErrorCode::kTooLarge, fmt::format("a sandbox's env may hold {} bytes", kMaxSandboxEnvBytes));
  check_user(sandbox);
  check_environment(*sandbox.profile, sandbox.request);
}

/// Who does a call in a lasting sandbox. A borrowed handle never has a default user who may be root.
std::optional<std::string> user_within(const Plan& sandbox, const Rights& rights,
                                       const std::optional<std::string>& named) {
  if (!rights.borrowed) return named ? named : sandbox.request.user;
  if (named) throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot name a user");
  return user_to_lend(sandbox);
}

Texts secret_places(const Policy& policy) {
  Texts places;
  for (const Profile& profile : policy.profiles) {
    for (const Route* route : profile.secret_holders()) {
      places.push_back(route->value_file);
      std::ranges::copy(route->value_folders, std::back_inserter(places));
    }
  }
  return places;
}

/// What `now` would make of the request that built the sandbox, on a host that lacks what the sandbox does.
Plan plan_again(const Shared& now, const Caller& caller, const Plan& sandbox) {
  const auto lack = [](const auto& limit) { return limit ? "" : "the sandbox was built without it"; };
  const Limits& had = sandbox.limits;
  const Unavailable lacking{.cpus = lack(had.cpus),
                            .memory = lack(had.memory_bytes),
                            .pids = lack(had.pids),
                            .engine_cpus = lack(had.cpus),
                            .engine_memory = lack(had.memory_bytes),
                            .engine_pids = lack(had.pids),
                            .layers = sandbox.traits().is_container ? "" : lack(had.disk_bytes),
                            .container_layers = lack(had.disk_bytes)};
  ExecRequest request = sandbox.request;
  // The mode means nothing to a sandbox that can write no folder of the host's.
  if ((!request.workspace && request.writable_paths.empty()) ||
      now->profile_for(caller, request.profile).writes == Permission::kDeny)
    request.workspace_mode.reset();
  return plan_sandbox(now, lacking, caller, std::move(request));
}

/// Throws unless `now` would allow the sandbox just as it was built.
void check_still_allowed(const Shared& now, const Caller& caller, const Plan& sandbox) {
  const Limits& had = sandbox.limits;
  const Plan again = plan_again(now, caller, sandbox);
  check_defaults(again);
  const Profile& was = *sandbox.profile;
  const Profile& is = *again.profile;
  const auto adds = [](const Texts& before, const Texts& after) {
    return std::ranges::any_of(
        after, [&](const std::string& path) { return std::ranges::count(before, path) == 0; });
  };
  if (again.image != sandbox.image) deny(is, "images", "pins the image to a digest");
  if (sandbox.stored_image) check_may_use(is, *sandbox.stored_image);
  if (adds(was.hidden_paths, is.hidden_paths) || adds(was.hidden_patterns, is.hidden_patterns))
    deny(is, "hidden_paths", "hides more");
  if (is.record.any() && !was.record.any()) deny(is, "record", "records what commands do");
  if (adds(secret_places(*sandbox.policy), secret_places(*now)))
    deny(is, "routes", "has a new secret to hide");
  if (adds(was.protected_paths, is.protected_paths)) deny(is, "protected_paths", "protects more");
  if (again.limits.file_bytes && !had.file_bytes) deny(is, "file_size", "limits the size of files");
  if (again.limits.scratch_bytes && !had.scratch_bytes)
    deny(is, "scratch", "sets a size for scratch folders in memory");
  if (is.writes == Permission::kDeny && was.writes != Permission::kDeny) deny(is, "writes", "denies writes");
  if (adds(is.writable_paths, was.writable_paths) && !sandbox.request.writable_paths.empty())
    deny(is, "writable_paths", "has lost a folder");
  // The launcher judged the workspace by where its links led, which is not known here.
  const bool shares = sandbox.request.workspace || !sandbox.request.writable_paths.empty();
  if (shares && std::ranges::any_of(was.workspaces, [&](const std::string& root) {
        return !base::is_within_any(root, is.workspaces);
      })) {
    deny(is, "workspaces", "has lost a folder");
  }
}

/// Whoever names a limit on disk must learn that it does not hold for all that a container's root writes.
void warn_of_engines_layer(bool asked_for_disk, Plan& plan) {
  if (!plan.traits().is_container || !plan.other_users || !(asked_for_disk || plan.profile->disk_bytes.named))
    return;
  plan.warnings.emplace_back(
      "limits.disk_bytes is not enforced on what a container's root writes outside the scratch folders and "
      "the workspace: use an image on the namespace back end");
}

/// A policy with one profile, which lets `caller` read a sandbox's own files and do nothing else.
Shared rescue_policy(const Policy& in_force, const Caller& caller) {
  constexpr std::uint64_t kMemoryBytes = 256 << 20;
  constexpr std::uint64_t kPids = 64;
  // No profile in a file can have this name. The files may already be over any limit on disk, and none is
  // added.
  const Profile profile{.name = "(rescue)",
                        .callers = {.uids = {caller.uid}},
                        .other_users = {Backend::kNamespace},
                        .execute = Permission::kDeny,
                        .writes = Permission::kDeny,
                        .images = {"*"},
                        .add_images = base::AddImages::kOwn,
                        .cpus = {1},
                        .memory_bytes = {kMemoryBytes},
                        .pids = {kPids},
                        .disk_bytes = {.default_value = base::kDiskBytes.most, .named = true}};
  return std::make_shared<Policy>(Policy{.profiles = {profile},
                                         .operators = in_force.operators,
                                         .audit = in_force.audit,
                                         .hash = in_force.hash});
}

}  // namespace

Plan decide(const Shared& policy, const Unavailable& unavailable, const Caller& caller, ExecRequest request) {
  validate(request);
  const bool asked_for_disk = request.limits.disk_bytes.has_value();
  Plan plan = plan_sandbox(policy, unavailable, caller, std::move(request));
  plan_command(std::nullopt, std::nullopt, plan);
  // Its one command is known, so init keeps no more than it needs.
  plan.other_users = plan.request.user.has_value();
  warn_of_engines_layer(asked_for_disk, plan);
  return plan;
}

Plan decide_sandbox(const Shared& policy, const Unavailable& unavailable, const Caller& caller,
                    const SandboxRequest& request) {
  ExecRequest place{.user = request.user,
                    .cwd = request.cwd,
                    .env = request.env,
                    .labels = request.labels,
                    .shell = request.shell};
  protocol::copy_sandbox_fields(request, place);
  place.user = request.user;
  validate_place(place);
  validate_seconds("command_timeout_seconds", request.command_timeout_seconds);
  validate_seconds("idle_timeout_seconds", request.idle_timeout_seconds);
  Plan plan = plan_sandbox(policy, unavailable, caller, std::move(place));
  check_defaults(plan);
  warn_of_engines_layer(request.limits.disk_bytes.has_value(), plan);
  if (request.second_home && !base::is_second_home(*request.second_home))
    throw Error(ErrorCode::kInvalidRequest,
                "second_home must be /home/NAME, with a name of a-z, 0-9, _ and -");
  if (request.second_home && plan.backend != Backend::kNamespace)
    throw Error(ErrorCode::kCommandUnavailable, "only the namespace back end can have a second_home");
  plan.second_home = request.second_home;
  plan.lasting = true;
  plan.timeout =
      combine_timeouts(plan.profile->timeout_seconds, request.command_timeout_seconds, std::nullopt);
  plan.request.timeout_seconds = plan.timeout.seconds;
  return plan;
}

Plan decide_rescue(const Shared& policy, const Unavailable& unavailable, const Caller& caller,
                   const SandboxRequest& sandbox) {
  SandboxRequest request;
  // A container's image is the engine's, and only its scratch folders are in layers.
  if (sandbox.backend.value_or(Backend::kNamespace) == Backend::kNamespace) request.image = sandbox.image;
  if (request.image) request.user = sandbox.user;
  // With an image it is in the layers, and need not be made.
  if (!request.image) request.second_home = sandbox.second_home;
  Plan plan = decide_sandbox(rescue_policy(*policy, caller), unavailable, caller, request);
  plan.rescue = true;
  plan.rescued_workspace = sandbox.workspace;
  return plan;
}

Plan decide_use(const Shared& policy, const Caller& caller, const Plan& sandbox) {
  if (sandbox.rescue) return sandbox;
  Plan plan = sandbox;
  plan.policy = policy;
  plan.profile = &policy->profile_for(caller, sandbox.profile->name);
  if (policy == sandbox.policy) return plan;
  try {
    check_still_allowed(policy, caller, sandbox);
  } catch (const Error& error) {
    throw Error(
        ErrorCode::kPolicyDenied,
        fmt::format("the policy has changed since the sandbox was made: {}. Close it, and create another",
                    error.what()));
  }
  // It was built read-only and so with no overlay, and must not come to write straight to the host.
  if (plan.staged() && !sandbox.staged()) plan.writes = Writes::kDeny;
  plan.other_users = plan.other_users && std::ranges::count(plan.profile->other_users, plan.backend) > 0;
  return plan;
}

Plan decide_network(const Shared& policy, const Caller& caller, const Plan& sandbox, Network network,
                    const Texts& allow_hosts) {
  if (sandbox.network == sandbox.traits().open_network) {
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format(
            "the sandbox has the network '{}', which cannot be changed: create one with an allow-list",
            name_of(sandbox.network)));
  }
  if (network != Network::kNone && network != Network::kAllow)
    throw Error(ErrorCode::kInvalidRequest,
                R"(a running sandbox's network can become only "none" or an allow-list)");
  Plan plan = sandbox;
  for (ExecRequest* request : {&plan.request, &plan.asked}) {
    request->network = network;
    request->allow_hosts = allow_hosts;
  }
  validate_place(plan.asked);
  plan.allow_hosts.clear();
  plan.confirm.reset();
  plan.network = network;
  // Whatever the policy has become, the network can be taken from the services that are still running.
  if (network == Network::kNone) return plan;
  const Profile& profile = policy->profile_for(caller, sandbox.profile->name);
  choose_network(profile, plan);
  plan.request.allow_hosts = plan.allow_hosts;
  (void)decide_use(policy, caller, plan);
  // A service that is running could use the wider list with no command to ask about.
  const bool widens = sandbox.network == Network::kNone ||
                      std::ranges::any_of(plan.allow_hosts, [&](const std::string& entry) {
                        return !base::allows(sandbox.allow_hosts, base::parse_allowed(entry));
                      });
  if (widens) choose_permission(profile, plan);
  return plan;
}

Plan decide_within(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                   ExecRequest request) {
  validate(request);
  // It may name permits again, as long as the sandbox has them.
  const std::vector<Permit> permits = std::exchange(request.permit, {});
  if (const auto name = protocol::first_given(request, protocol::Scope::kSandbox))
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("{} cannot go with sandbox, which has its own", *name));
  for (const Permit permit : permits) {
    if (!sandbox.permits(permit))
      throw Error(
          ErrorCode::kInvalidRequest,
          fmt::format("the sandbox was made without the permit '{}': create one with it", name_of(permit)));
  }
  request.env.insert(sandbox.request.env.begin(), sandbox.request.env.end());
  ExecRequest asked = own_choices_in(request);
  protocol::copy_scope(sandbox.asked, asked, protocol::Scope::kSandbox);
  if (!asked.shell && request.command) asked.shell = sandbox.asked.shell;
  if (!asked.user && !rights.borrowed) asked.user = sandbox.asked.user;
  request.user = user_within(sandbox, rights, request.user);
  Plan plan = decide_use(policy, caller, sandbox);
  plan.asked = std::move(asked);
  plan.request = std::move(request);
  protocol::copy_scope(sandbox.request, plan.request, protocol::Scope::kSandbox);
  plan.request.labels.insert(sandbox.request.labels.begin(), sandbox.request.labels.end());
  if (!plan.request.cwd) plan.request.cwd = rights.cwd;
  if (rights.writes == Writes::kDeny) plan.writes = Writes::kDeny;
  plan_command(rights.command_timeout_seconds, sandbox.request.shell, plan);
  return plan;
}

Plan decide_read(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                 const std::optional<std::string>& user) {
  Plan plan = decide_use(policy, caller, sandbox);
  plan.request.user = user_within(sandbox, rights, user);
  if (plan.rescue && !plan.other_users) plan.request.user.reset();
  check_user(plan);
  plan.request.cwd = rights.cwd;
  // A transfer runs no program, so of the variables only the one behind "~" counts.
  choose_environment(*plan.profile, plan);
  add_image_defaults(plan);
  std::erase_if(plan.request.env, [](const auto& variable) { return variable.first != "HOME"; });
  return plan;
}

Plan decide_write(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                  const std::optional<std::string>& user) {
  Plan plan = decide_read(policy, caller, sandbox, rights, user);
  const Profile& profile = *plan.profile;
  if (rights.writes == Writes::kDeny)
    throw Error(ErrorCode::kPolicyDenied, "this handle's writes are denied", EACCES);
  if (plan.effective_writes() == Writes::kDeny || sandbox.effective_writes() == Writes::kDeny)
    throw Error(
        ErrorCode::kPolicyDenied,
        (profile.writes == Permission::kDeny ? profile : *sandbox.profile).cite("writes") + " denies writes",
        EACCES);
  plan.confirm.reset();
  if (profile.writes == Permission::kConfirm)
    plan.confirm = profile.cite("writes") + " asks for confirmation of each write";
  return plan;
}

Rights narrow(const Rights& lender, const BorrowRequest& request) {
  if (request.cwd) validate_path("cwd", *request.cwd);
  validate_seconds("command_timeout_seconds", request.command_timeout_seconds);
  if (lender.writes == Writes::kDeny && request.writes == Writes::kAllow) {
    throw Error(ErrorCode::kPolicyDenied, "writes cannot be allowed: the lender's are denied");
  }
  if (lender.command_timeout_seconds && request.command_timeout_seconds > lender.command_timeout_seconds) {
    throw Error(ErrorCode::kPolicyDenied, fmt::format("command_timeout_seconds cannot exceed the lender's {}",
                                                      *lender.command_timeout_seconds));
  }
  return {.borrowed = true,
          .cwd = request.cwd ? request.cwd : lender.cwd,
          .writes = request.writes.value_or(lender.writes),
          .command_timeout_seconds = request.command_timeout_seconds ? request.command_timeout_seconds
                                                                     : lender.command_timeout_seconds};
}

}  // namespace pinfold::policy
