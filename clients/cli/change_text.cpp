#include "clients/cli/change_text.hpp"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

constexpr std::size_t kShortIdLength = 10;

constexpr std::string_view kBold = "\x1B[1m";
constexpr std::string_view kRed = "\x1B[31m";
constexpr std::string_view kGreen = "\x1B[32m";
constexpr std::string_view kCyan = "\x1B[36m";
constexpr std::string_view kPlain = "\x1B[m";

/// A tab only moves to the right, so it can hide nothing, and code is unreadable without it.
std::string printable_with_tabs(std::string_view line) {
  std::string text;
  for (std::size_t tab = 0; (tab = line.find('\t')) != std::string_view::npos; line.remove_prefix(tab + 1))
    text.append(base::printable(line.substr(0, tab))).append("\t");
  return text + base::printable(line);
}

/// The daemon's notice of a held set names it, and then the error's code in brackets.
bool has_notice_of_hold(const Changes& changes, const std::vector<std::string>& notices,
                        std::string_view code) {
  const std::string words = fmt::format("kept as change set {} ({}", changes.id, code);
  return std::ranges::any_of(
      notices, [&](const std::string& notice) { return notice.find(words) != std::string::npos; });
}

}  // namespace

std::string counts_of(const Changes& changes) {
  std::vector<std::string> parts;
  if (changes.added > 0) parts.push_back(fmt::format("{} added", changes.added));
  if (changes.modified > 0) parts.push_back(fmt::format("{} modified", changes.modified));
  if (changes.deleted > 0) parts.push_back(fmt::format("{} deleted", changes.deleted));
  return parts.empty() ? "no file" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string short_id(const Changes& changes) { return changes.id.substr(0, kShortIdLength); }

std::string changes_command(std::string_view words, const ClientOptions& where) {
  std::string command = fmt::format("pinfold changes {}", words);
  if (where.socket) command += " --socket " + base::shell_words({*where.socket});
  if (where.state_dir) command += " --state-dir " + base::shell_words({*where.state_dir});
  return command;
}

void say_changes(const std::optional<Changes>& changes, std::optional<WorkspaceMode> mode,
                 const ClientOptions& where, const std::vector<std::string>& notices) {
  if (!changes) {
    if (mode) say("no changes");
    return;
  }
  const std::string diff = changes_command("diff " + short_id(*changes), where);
  if (changes->state == "applied") {
    say(fmt::format("applied: {}. Next: `{}`, or `undo`", counts_of(*changes), diff));
  } else if (changes->state == "unknown") {
    say(fmt::format("perhaps applied: {}. Next: `{}`", counts_of(*changes),
                    changes_command("list " + short_id(*changes), where)));
  } else if (changes->added + changes->modified + changes->deleted == 0) {
    say("nothing is staged any more");
  } else {
    const bool is_held = mode == WorkspaceMode::kTracked || was_held(changes, notices);
    const bool is_denied = has_notice_of_hold(*changes, notices, "POLICY_DENIED");
    say(fmt::format("{}: {}. Next: `{}`, then {}", is_held ? "HELD, NOT APPLIED" : "staged, not applied",
                    counts_of(*changes), diff,
                    is_denied ? "`discard`, as the policy denies it" : "`apply` or `discard`"));
  }
}

bool was_held(const std::optional<Changes>& changes, const std::vector<std::string>& notices) {
  return changes && has_notice_of_hold(*changes, notices, "");
}

std::string DiffPainter::paint(std::string_view piece) {
  std::string text;
  lines_.feed(piece, [&](std::string_view line) { text += paint_line(line); });
  return text;
}

std::string DiffPainter::finish() { return lines_.unfinished().empty() ? "" : paint("\n"); }

/// Each line of a file's content starts with a mark, so none can pass for one of the lines that are tested
/// here.
std::string DiffPainter::paint_line(std::string_view line) {
  if (line.starts_with("diff ")) in_hunk_ = false;
  if (line.starts_with("@@")) in_hunk_ = true;
  const std::string_view colour = coloured_ ? colour_of(line) : "";
  return fmt::format("{}{}{}\n", colour, printable_with_tabs(line), colour.empty() ? "" : kPlain);
}

std::string_view DiffPainter::colour_of(std::string_view line) const {
  if (!in_hunk_) return kBold;
  if (line.starts_with('@')) return kCyan;
  if (line.starts_with('-')) return kRed;
  return line.starts_with('+') ? kGreen : "";
}

}  // namespace pinfold::cli
