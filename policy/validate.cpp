#include "policy/validate.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include <climits>
#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/error.hpp"
#include "base/hosts.hpp"
#include "pinfold/error.hpp"

namespace pinfold::policy {
namespace {

// Together these fit one message to the launcher.
constexpr std::size_t kMaxSharedPathBytes = 48 << 10;
constexpr std::size_t kMaxLabelBytes = 16 << 10;

[[noreturn]] void invalid(const std::string& message) { throw Error(ErrorCode::kInvalidRequest, message); }

void check_text(std::string_view name, std::string_view text) {
  if (text.find('\0') != std::string_view::npos) invalid(fmt::format("{} holds a NUL character", name));
}

void check_host_path(std::string_view name, const std::string& path) {
  validate_path(name, path);
  if (!path.starts_with('/')) invalid(fmt::format("{} must be an absolute path, not '{}'", name, path));
}

template <class T>
void check_range(std::string_view name, const std::optional<T>& value, base::Range<T> range) {
  if (value && !range.holds(*value)) {
    invalid(fmt::format("{} must be from {} to {}, not {}", name, range.least, range.most, *value));
  }
}

void check_code(const ExecRequest& request) {
  const std::initializer_list<std::pair<const char*, bool>> for_code{
      {"language", request.language.has_value()}, {"interpreter", request.interpreter.has_value()},
      {"tools", !request.tools.empty()},          {"max_tool_calls", request.max_tool_calls.has_value()},
      {"outputs", request.outputs == true},       {"context", request.context.has_value()}};
  for (const auto& [name, given] : for_code) {
    if (given && !request.code) invalid(fmt::format("{} goes only with code", name));
  }
  for (const auto& [name, text] :
       {std::pair("interpreter", request.interpreter), {"context", request.context}}) {
    if (text) validate_path(name, *text);
    if (text == "") invalid(fmt::format("{} is empty", name));
  }
  if (request.reset_context && !request.context) invalid("reset_context needs context");
  if (request.context && !request.sandbox) invalid("context needs a lasting sandbox");
  if (request.context && (request.stdin_data || request.stdin_open)) invalid("a context has no stdin");
}

void check_variables(const std::map<std::string, std::string>& env) {
  for (const auto& [name, value] : env) {
    check_text("a name in env", name);
    if (name.empty() || name.find('=') != std::string::npos) {
      // Up to the "=" only: this goes into the log, and what follows is a value.
      invalid(fmt::format("'{:.100}' in env is not a variable's name", name.substr(0, name.find('=') + 1)));
    }
    check_text(fmt::format("env.{:.100}", name), value);
  }
}

void check_program(const ExecRequest& request) {
  if (std::ranges::count(
          std::array{request.command.has_value(), !request.argv.empty(), request.code.has_value()}, true) !=
      1)
    invalid("give exactly one of command, argv and code");
  check_code(request);
  if (request.shell && !request.command) invalid("shell goes only with command");
  if (request.command) check_text("command", *request.command);
  for (std::size_t index = 0; index < request.argv.size(); ++index) {
    check_text(fmt::format("argv[{}]", index), request.argv[index]);
  }
  if (!request.argv.empty() && request.argv[0].empty()) invalid("argv[0], the program, is empty");
}

/// Returns how many bytes they take.
std::size_t check_host_paths(std::string_view name, const std::vector<std::string>& paths, std::size_t most) {
  if (paths.size() > most) throw Error(ErrorCode::kTooLarge, fmt::format("{} may hold {} paths", name, most));
  std::size_t bytes = 0;
  for (const std::string& path : paths) {
    check_host_path(fmt::format("each of {}", name), path);
    bytes += path.size();
  }
  return bytes;
}

/// Returns how many bytes of it go to the launcher.
std::size_t check_tools(const CallerTools& tools) {
  constexpr std::size_t kMaxEntries = 256;
  check_host_paths("caller_tools.path", tools.path, kMaxEntries);
  check_host_paths("caller_tools.left_out", tools.left_out, kMaxEntries);
  if (std::ranges::any_of(tools.path,
                          [](const std::string& folder) { return folder.find(':') != std::string::npos; }))
    invalid("a folder in caller_tools.path holds a colon");
  check_variables(tools.env);
  if (tools.env.size() > kMaxEntries) invalid("caller_tools.env holds too many variables");
  validate_path("caller_tools.git_name", tools.git_name.value_or(""));
  validate_path("caller_tools.git_email", tools.git_email.value_or(""));
  if (tools.workspace_alias) check_host_path("caller_tools.workspace_alias", *tools.workspace_alias);
  if (tools.git_ignore.value_or("").size() > base::kMaxGitIgnoreBytes)
    throw Error(ErrorCode::kTooLarge,
                fmt::format("caller_tools.git_ignore may hold {} bytes", base::kMaxGitIgnoreBytes));
  if (tools.umask > ACCESSPERMS) invalid("caller_tools.umask must be from 0 to 511");
  return tools.workspace_alias.value_or("").size() +
         check_host_paths("caller_tools.roots", tools.roots, kMaxEntries) +
         check_host_paths("caller_tools.credential_files", tools.credential_files, base::kMaxCredentialFiles);
}

void check_paths(const ExecRequest& request) {
  if (request.cwd) validate_path("cwd", *request.cwd);
  if (request.workspace) check_host_path("workspace", *request.workspace);
  if (request.home) check_host_path("home", *request.home);
  const std::size_t bytes =
      check_host_paths("read_only_paths", request.read_only_paths, base::kMaxReadOnlyPaths) +
      check_host_paths("writable_paths", request.writable_paths, base::kMaxWritablePaths) +
      (request.caller_tools ? check_tools(*request.caller_tools) : 0);
  if (bytes > kMaxSharedPathBytes) {
    throw Error(ErrorCode::kTooLarge,
                fmt::format("read_only_paths, writable_paths and caller_tools may hold {} bytes of paths",
                            kMaxSharedPathBytes));
  }
}

void check_numbers(const ExecRequest& request) {
  check_range("limits.cpus", request.limits.cpus, base::kCpus);
  check_range("limits.memory_bytes", request.limits.memory_bytes, base::kMemoryBytes);
  check_range("limits.pids", request.limits.pids, base::kPids);
  check_range("limits.scratch_bytes", request.limits.scratch_bytes, base::kScratchBytes);
  check_range("limits.file_bytes", request.limits.file_bytes, base::kFileBytes);
  check_range("limits.disk_bytes", request.limits.disk_bytes, base::kDiskBytes);
  validate_seconds("timeout_seconds", request.timeout_seconds);
  // The bound is the year 5138: a larger value is in milliseconds, and would mean no deadline at all.
  check_range("deadline_unix, in seconds since 1970,", request.deadline_unix, {0.0, 1e11});
}

void check_hosts(const ExecRequest& request) {
  if (request.allow_hosts.empty()) return;
  if (request.network.value_or(Network::kAllow) != Network::kAllow)
    invalid("give only one of a network and hosts to allow");
  if (request.allow_hosts.size() > base::kMaxAllowed)
    throw Error(ErrorCode::kTooLarge, fmt::format("network.allow may hold {} hosts", base::kMaxAllowed));
  try {
    for (const std::string& entry : request.allow_hosts) base::parse_allowed(entry);
  } catch (const base::Failure& failure) {
    invalid(fmt::format("network.allow: {}", failure.what()));
  }
}

void check_labels(const ExecRequest& request) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : request.labels) {
    check_text("labels", name + value);
    bytes += name.size() + value.size();
  }
  if (bytes > kMaxLabelBytes) {
    throw Error(ErrorCode::kTooLarge, fmt::format("labels may hold {} bytes", kMaxLabelBytes));
  }
}

}  // namespace

void validate_path(std::string_view name, const std::string& path) {
  check_text(name, path);
  if (path.size() >= PATH_MAX) invalid(fmt::format("{} is longer than {} bytes", name, PATH_MAX - 1));
}

void validate_user(const std::optional<std::string>& user) {
  if (user) validate_path("user", *user);
  if (user == "") invalid("user is empty");
}

void validate_seconds(std::string_view name, const std::optional<double>& seconds) {
  if (seconds && !(*seconds > 0)) invalid(fmt::format("{} must be above 0, not {}", name, *seconds));
}

void validate(const ExecRequest& request) {
  check_program(request);
  if (request.tty && request.context) invalid("a context cannot have a tty");
  if (request.tty_size && !request.tty) invalid("tty_size needs tty");
  validate_place(request);
}

void validate_place(const ExecRequest& request) {
  check_variables(request.env);
  check_paths(request);
  check_numbers(request);
  check_hosts(request);
  check_labels(request);
  if (request.profile) validate_path("profile", *request.profile);
  validate_user(request.user);
  if (request.shell) validate_path("shell", *request.shell);
  if (request.shell == "") invalid("shell is empty");
  if (request.image && !base::is_image_name(*request.image))
    invalid(fmt::format("'{:.100}' is not an image's name", *request.image));
}

}  // namespace pinfold::policy
