#include "policy/caller_tools.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/path_pattern.hpp"
#include "base/utf8.hpp"
#include "policy/place.hpp"

namespace pinfold::policy {
namespace {

/// The key of the profile that keeps a request from setting that variable, or nothing.
const char* key_that_bars(const Profile& profile, const std::string& name) {
  if (std::ranges::count(profile.env.set, name, &Named<std::string>::name) > 0) return "env.set";
  if (base::matches_any(name, profile.env.barred)) return "env.barred";
  return base::matches_any(name, profile.env.passed) ? nullptr : "env.passed";
}

std::string first_few(const Texts& paths) {
  constexpr std::size_t kMost = 3;
  const auto end = paths.begin() + static_cast<std::ptrdiff_t>(std::min(paths.size(), kMost));
  const std::string text = base::printable(fmt::format("{}", fmt::join(paths.begin(), end, ", ")));
  return paths.size() > kMost ? fmt::format("{} and {} more", text, paths.size() - kMost) : text;
}

void tell_barred(const Texts& what, const std::string& cause, Plan& plan) {
  if (what.empty()) return;
  plan.notices.push_back(
      fmt::format("Not in the sandbox, so another version of a tool may run: {}. The cause is {}.",
                  first_few(what), cause));
}

void choose_variables(const Profile& profile, CallerTools& tools, Plan& plan) {
  if (const char* key = key_that_bars(profile, "PATH")) {
    tell_barred(tools.roots, profile.cite(key) + ", which keeps back your PATH", plan);
    tools.roots.clear();
    tools.path.clear();
    tools.env.clear();
  }
  std::erase_if(tools.env, [&](const auto& variable) {
    const char* key = key_that_bars(profile, variable.first);
    if (key != nullptr) tell_barred({"$" + variable.first}, profile.cite(key), plan);
    return key != nullptr;
  });
}

void choose_roots(const Profile& profile, CallerTools& tools, Plan& plan) {
  Texts& shown = plan.request.read_only_paths;
  Texts barred;
  Texts hidden;
  Texts too_many;
  for (const std::string& root : std::exchange(tools.roots, {})) {
    if (base::is_within_any(root, profile.hidden_paths) ||
        base::matches_a_pattern(root, profile.hidden_patterns)) {
      hidden.push_back(root);
    } else if (!may_read(profile, root)) {
      barred.push_back(root);
    } else if (base::is_within_any(root, shown) || base::is_within_any(root, plan.request.writable_paths)) {
      tools.roots.push_back(root);
    } else if (shown.size() < base::kMaxReadOnlyPaths) {
      tools.roots.push_back(shown.emplace_back(root));
    } else {
      too_many.push_back(root);
    }
  }
  tell_barred(barred, profile.cite("read_only_paths"), plan);
  tell_barred(hidden, profile.cite("hidden_paths"), plan);
  tell_barred(too_many, fmt::format("the bound of {} read-only paths", base::kMaxReadOnlyPaths), plan);
  std::erase_if(tools.left_out, [&](const std::string& program) {
    return base::is_within_any(program, shown) || base::is_within_any(program, plan.request.writable_paths);
  });
  tell_barred(tools.left_out, "that its folder is no known toolchain: share it with --ro or read_only_paths",
              plan);
}

/// A value in git's own syntax.
std::string quoted_for_git(const std::string& value) {
  std::string text = "\"";
  for (const char letter : value) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter == '\n' ? ' ' : letter;
  }
  return text + '"';
}

}  // namespace

void choose_tools(const Profile& profile, Plan& plan) {
  if (!plan.request.caller_tools) return;
  CallerTools& tools = *plan.request.caller_tools;
  // An image brings its own tools.
  if (plan.image)
    tools = {.git_name = tools.git_name,
             .git_email = tools.git_email,
             .umask = tools.umask,
             .git_ignore = tools.git_ignore};
  choose_variables(profile, tools, plan);
  if (plan.traits().has_read_only_paths) choose_roots(profile, tools, plan);
}

void add_tool_variables(Plan& plan) {
  if (!plan.request.caller_tools) return;
  const CallerTools& tools = *plan.request.caller_tools;
  // The policy may have been reloaded since a lasting sandbox was made.
  const auto add = [&plan](const std::string& name, const std::string& value) {
    if (key_that_bars(*plan.profile, name) == nullptr) plan.request.env.emplace(name, value);
  };
  for (const auto& [name, value] : tools.env) add(name, value);
  if (tools.workspace_alias && !plan.request.cwd) add("PWD", *tools.workspace_alias);
  Texts path = tools.path;
  for (const std::string& folder : base::split(base::kSystemPath, ':')) {
    if (std::ranges::count(path, folder) == 0) path.push_back(folder);
  }
  if (!tools.path.empty()) add("PATH", fmt::format("{}", fmt::join(path, ":")));
}

std::vector<Named<std::string>> git_files_of(const Plan& plan) {
  const auto& tools = plan.request.caller_tools;
  // A native command has the caller's own home.
  if (!tools || !plan.traits().isolates) return {};
  std::vector<Named<std::string>> files;
  std::string user;
  if (tools->git_name) user += "\tname = " + quoted_for_git(*tools->git_name) + "\n";
  if (tools->git_email) user += "\temail = " + quoted_for_git(*tools->git_email) + "\n";
  if (!user.empty()) files.push_back({".gitconfig", "[user]\n" + user});
  if (tools->git_ignore) files.push_back({".config/git/ignore", *tools->git_ignore});
  return files;
}

}  // namespace pinfold::policy
