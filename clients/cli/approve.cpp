// Shows a person what a call that needs approval would do, and asks them.

#include <fcntl.h>

#include <algorithm>
#include <ctime>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/fd.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"
#include "protocol/views.hpp"

namespace pinfold::cli {
namespace {

/// Longer input is shown by its start, and said to be longer.
constexpr std::size_t kShownBytes = 4096;
constexpr std::size_t kShownDiffBytes = 64 << 10;
/// With the rows after them, these fit on a small screen.
constexpr std::size_t kShownFiles = 18;

class Rows {
 public:
  /// A newline shows as "\n" and then breaks the line, unlike those two characters themselves.
  void add(std::string_view name, std::string_view value) {
    do {
      const std::string_view line = value.substr(0, std::min(value.find('\n'), value.size()) + 1);
      text += fmt::format("  {:<10} {} {}\n", name, name.empty() ? '|' : ' ', base::printable(line));
      value.remove_prefix(line.size());
      name = "";
    } while (!value.empty());
  }

  void add_if(std::string_view name, const std::optional<std::string>& value) {
    if (value) add(name, *value);
  }

  void add_bytes(std::string_view name, std::string_view bytes) {
    add(name, bytes.substr(0, kShownBytes));
    if (bytes.size() > kShownBytes)
      add("NOT SHOWN", fmt::format("{} more bytes of that", bytes.size() - kShownBytes));
  }

  /// A diff has its own marks for the ends of lines, and is easier to read without ours.
  void add_diff(std::string_view diff) {
    std::string_view name = "diff";
    DiffPainter painter(false);
    for (const std::string& line : base::split(painter.paint(diff) + painter.finish(), '\n'))
      text += fmt::format("  {:<10} | {}\n", std::exchange(name, ""), line);
  }

  std::string text;
};

std::string sandbox_summary(const ExecRequest& request) {
  std::string summary = fmt::format(
      "{}, profile {}, network {}",
      request.backend == Backend::kNative ? "native (NOT ISOLATED)"
                                          : name_of(request.backend.value_or(Backend::kNamespace)),
      request.profile.value_or(""), name_of(request.network.value_or(Network::kNone)));
  const Limits& limits = request.limits;
  if (limits.cpus) summary += fmt::format(", {} CPUs", *limits.cpus);
  if (limits.memory_bytes) summary += fmt::format(", {}", base::format_size(*limits.memory_bytes));
  if (limits.disk_bytes) summary += fmt::format(", {} of disk", base::format_size(*limits.disk_bytes));
  if (limits.pids) summary += fmt::format(", {} pids", *limits.pids);
  return summary + fmt::format(", {} s", request.timeout_seconds.value_or(0));
}

/// Adds each field that an approver may see and that has no row of its own, so that a new one cannot be left
/// out.
void add_other_fields(Rows& rows, const ExecRequest& request) {
  constexpr auto kHaveRows =
      detail::list("allow", "argv", "backend", "code", "command", "context", "cwd", "env", "image",
                   "interpreter", "labels", "limits", "network", "permit", "profile", "read_only_paths",
                   "sandbox", "shell", "stdin_base64", "stdin_open", "timeout_seconds", "tools", "user",
                   "workspace", "writable_paths", "caller_tools");
  const protocol::Json shown = protocol::for_approver(request);
  for (const auto& [name, value] : shown.items()) {
    if (value.empty() || value == false || std::ranges::count(kHaveRows, name) > 0) continue;
    rows.add(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
}

/// The content is a piece of a tar archive, so its names say more than its bytes would.
void add_folder_piece(Rows& rows, const ApprovalRequest& approval) {
  rows.add_bytes("entries", fmt::format("{}", fmt::join(approval.names, "\n")));
  rows.add("NOT SHOWN", fmt::format("their content, in {} bytes of an archive", approval.content.size()));
  rows.add("write into", approval.path);
}

/// The files come after the diff, which could otherwise push them off the screen.
void add_change_set(Rows& rows, const ApprovalRequest& approval, const ChangesToApprove& asked) {
  const Changes& changes = asked.changes;
  rows.add_diff(std::string_view(asked.diff).substr(0, kShownDiffBytes));
  rows.add("", fmt::format("(The diff may be cut short. Its owner can see all: pinfold changes diff {})",
                           changes.id));
  const std::size_t shown = std::min(asked.files.size(), kShownFiles);
  for (const ChangedFile& file : std::span(asked.files).first(shown))
    rows.add(file.change, base::printable(file.path));
  if (const std::uint64_t total = changes.added + changes.modified + changes.deleted; total > shown)
    rows.add("NOT SHOWN", fmt::format("{} more files", total - shown));
  rows.add("rule", approval.rule);
  rows.add(approval.method == "changes.undo" ? "UNDO" : "APPLY", counts_of(changes));
}

void add_what_is_asked(Rows& rows, const ApprovalRequest& approval) {
  const ExecRequest& request = approval.request;
  if (const auto changes = changes_in(approval)) {
    add_change_set(rows, approval, *changes);
  } else if (approval.method == "file.write") {
    rows.add_bytes("content", approval.content);
    if (approval.mode) rows.add("mode", fmt::format("{:o}", *approval.mode));
    rows.add(approval.offset ? "write" : "append to", approval.path);
    if (approval.offset > 0U) rows.add("at offset", std::to_string(*approval.offset));
  } else if (approval.method == "folder.write") {
    add_folder_piece(rows, approval);
  } else if (approval.method == "sandbox.create") {
    rows.add("create", "a lasting sandbox, through which the workspace's files can be read and written");
  } else if (approval.method == "sandbox.network") {
    rows.add("change", "a running sandbox's network, to the one above");
  } else if (approval.method == "network.open") {
    if (request.command || !request.argv.empty())
      rows.add("while", request.command.value_or(base::shell_words(request.argv)));
    rows.add("CONNECT TO", fmt::format("{}:{}", approval.to_host, approval.to_port));
  } else if (approval.method == "tool.call") {
    rows.add("arguments", approval.arguments);
    rows.add("host tool", approval.tool);
  } else if (request.code) {
    for (const Tool& tool : request.tools) rows.add("may call", tool.name);
    rows.add_if("context", request.context);
    rows.add_if("run by", request.interpreter);
    rows.add("code", *request.code);
  } else {
    if (request.shell != "/bin/sh") rows.add_if("run by", request.shell);
    rows.add(request.command ? "command" : "argv", request.command.value_or(base::shell_words(request.argv)));
  }
}

/// What would run comes last, so that nothing else can push it off the screen.
std::string describe(const ApprovalRequest& approval) {
  const ExecRequest& request = approval.request;
  Rows rows;
  rows.add("rule", approval.rule);
  for (const auto& [name, value] : request.labels) rows.add("label", fmt::format("{}={}", name, value));
  rows.add("where", sandbox_summary(request));
  for (const std::string& host : request.allow_hosts) rows.add("may reach", host);
  for (const Permit permit : request.permit) rows.add("PERMIT", name_of(permit));
  rows.add_if("sandbox", request.sandbox);
  rows.add_if("image", request.image);
  rows.add_if("user", request.user);
  rows.add("workspace", request.workspace.value_or("(an empty one)"));
  rows.add("writes", protocol::Json::parse(approval.json).value("writes", ""));
  for (const std::string& path : request.read_only_paths) rows.add("read-only", path);
  for (const std::string& path : request.writable_paths) rows.add("WRITABLE", path);
  rows.add_if("cwd", request.cwd);
  for (const auto& [name, value] : request.env)
    rows.add("env", fmt::format("{}={}", name, base::shell_words({value})));
  add_other_fields(rows, request);
  if (request.stdin_data) rows.add_bytes("stdin", *request.stdin_data);
  if (request.stdin_open) rows.add("stdin", "open: the caller can send more, unseen, once it runs");
  add_what_is_asked(rows, approval);
  return rows.text;
}

}  // namespace

int list_approvals(const ClientOptions& where, bool json) {
  const std::vector<ApprovalRequest> waiting = Client(where).list_approvals();
  if (waiting.empty() && !json) say("no call waits for you");
  const auto now = static_cast<double>(std::time(nullptr));
  for (const ApprovalRequest& approval : waiting) {
    write_fully(STDOUT_FILENO,
                json ? approval.json + "\n"
                     : fmt::format("{}  from uid {} ({}), expires in {:.0f} s\n{}\n", approval.approval,
                                   approval.caller_uid, base::printable(approval.caller_program),
                                   approval.expires_unix - now, describe(approval)));
  }
  return 0;
}

ExecCallbacks approval_callbacks(bool yes) {
  return {
      .on_approval = [yes](const ApprovalRequest& approval) { return yes || ask_on_terminal(approval); },
      .on_approval_pending =
          [](const ApprovalRequest& approval) {
            say(fmt::format("{}. Waiting for an approver to run: pinfold approvals approve {} --reason TEXT",
                            approval.rule, approval.approval));
          }};
}

bool ask_on_terminal(const ApprovalRequest& approval) {
  // Stdin is the command's, so it cannot be used. Unless stderr is a terminal, nobody may be watching.
  const base::Fd terminal(::isatty(STDERR_FILENO) == 1 ? ::open("/dev/tty", O_RDWR | O_CLOEXEC) : -1);
  if (!terminal) {
    say("there is no terminal to ask on; pass --yes to confirm");
    return false;
  }
  write_fully(terminal.get(),
              "pinfold: this needs your approval\n" + describe(approval) + "Go ahead? [y/N] ");
  std::string answer;
  for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1 && letter != '\n';) {
    if (letter != ' ') answer.push_back(static_cast<char>(std::tolower(static_cast<unsigned char>(letter))));
  }
  return answer == "y" || answer == "yes";
}

}  // namespace pinfold::cli
