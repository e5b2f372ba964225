#include "clients/cli/admin/audit.hpp"

#include <sys/inotify.h>

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "audit/review/formats.hpp"
#include "audit/review/report.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/utf8.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::admin {
namespace {

/// The members of an entry by which `show` finds it.
constexpr std::array kIdMembers{"id", "sandbox", "handle", "approval", "exec", "loop", "changes", "snapshot"};

std::string id_in(const Json& entry, const char* key) {
  return std::string_view(key) == "changes" ? change_set_of(entry) : text_in(entry, key);
}

std::string folder_path(const AuditOptions& options) {
  const auto state = options.state_dir ? options.state_dir : base::default_state_dir();
  if (!state)
    throw base::Failure(base::Cause::kInvalid, "there is no default state folder: pass --state-dir");
  return *state + "/" + audit::kFolder;
}

base::Fd open_log(const AuditOptions& options) {
  try {
    return base::open_at(AT_FDCWD, folder_path(options), O_RDONLY | O_DIRECTORY);
  } catch (const base::Failure& failure) {
    throw failure.with_remedy(failure.os_error() == EACCES
                                  ? "Only the user who runs the daemon can read its log"
                                  : "Name the daemon's --state-dir");
  }
}

void print(std::string_view text) { cli::write_fully(STDOUT_FILENO, text); }

int code_after(const Entries& entries) {
  if (entries.unreadable_lines() == 0) return 0;
  cli::say(fmt::format("{} lines of the log are no records, and were left out: run `pinfold audit verify`",
                       entries.unreadable_lines()));
  return 1;
}

std::string details_text(const Json& entry) {
  std::string text;
  for (const auto& [name, value] : details_of(entry)) {
    const bool person = name == "caller.uid" || name == "approver.uid";
    text += fmt::format(
        "{:<24} {}\n", base::printable(name),
        base::printable(person ? person_in(entry, name.substr(0, name.find('.')).c_str()) : value));
  }
  return text;
}

/// Returns the id in the log that `start` is the start of, or else `start`. A borrowed handle is left out,
/// because knowing one is what lets a child agent use it.
std::string whole_id_in_log(int folder, const std::string& start) {
  if (!cli::is_short_id(start)) return start;
  std::set<std::string> ids;
  std::set<std::string> handles;
  const auto collect = [&](const Json& entry) {
    for (const char* key : kIdMembers) {
      // A refusal's record holds whatever its caller sent, which need not be an id.
      std::string id = id_in(entry, key);
      if (!id.starts_with(start) || cli::is_short_id(id)) continue;
      (std::string_view(key) == "handle" ? handles : ids).insert(std::move(id));
    }
  };
  Entries entries(folder);
  entries.read(collect);
  entries.unfinished(collect);
  for (const std::string& handle : handles) ids.erase(handle);
  return cli::only_match(start, ids).value_or(start);
}

}  // namespace

int audit_verify(const AuditOptions& options) {
  const Finding finding = examine(open_log(options).get(), options.verify);
  print(base::printable(finding.headline) + "\n");
  for (const std::string& note : finding.notes) print(note + "\n");
  return finding.intact ? 0 : 1;
}

int audit_list(const AuditOptions& options) {
  const Format& format = format_named(options.format);
  const base::Fd folder = open_log(options);
  const base::Fd changes(options.follow ? base::check(::inotify_init1(IN_CLOEXEC), "inotify_init") : -1);
  if (changes)
    base::check(::inotify_add_watch(changes.get(), folder_path(options).c_str(), IN_MODIFY), "watch the log");
  print(format.header());
  Filter filter = options.filter;
  // That format chooses for itself which events it has a class for.
  filter.all = filter.all || format.name == "ocsf";
  const auto show = [&](const Json& entry) {
    if (filter.passes(entry)) print(format.lines(entry));
  };
  Entries entries(folder.get());
  entries.read(show);
  for (std::array<char, 4096> events{}; changes; entries.read(show))
    base::check(::read(changes.get(), events.data(), events.size()), "watch the log");
  entries.unfinished(show);
  return code_after(entries);
}

int audit_show(const AuditOptions& options) {
  if (options.id.empty()) throw base::Failure(base::Cause::kInvalid, "the id is empty");
  const base::Fd folder = open_log(options);
  const std::string id = whole_id_in_log(folder.get(), options.id);
  bool found = false;
  const auto show = [&](const Json& entry) {
    if (std::ranges::none_of(kIdMembers, [&](const char* key) { return id_in(entry, key) == id; })) return;
    print(options.format == "json" ? format_named("json").lines(entry)
                                   : (found ? "\n" : "") + details_text(entry));
    found = true;
  };
  Entries entries(folder.get());
  entries.read(show);
  entries.unfinished(show);
  const int code = code_after(entries);
  if (found) return code;
  const Error missing(ErrorCode::kNotFound, "the log has nothing with the id " + id);
  cli::say(missing.what());
  if (options.format == "json") cli::print_json(missing);
  return 1;
}

int audit_report(const AuditOptions& options) {
  const base::Fd folder = open_log(options);
  const Finding finding = examine(folder.get(), options.verify);
  Report report(options.limit);
  Filter filter = options.filter;
  filter.all = true;
  const auto add = [&](const Json& entry) {
    if (filter.passes(entry)) report.add(entry);
  };
  Entries entries(folder.get());
  entries.read(add);
  entries.unfinished(add);
  const base::Fd file = options.output
                            ? base::open_at(AT_FDCWD, *options.output, O_WRONLY | O_CREAT | O_TRUNC, 0600)
                            : base::Fd();
  cli::write_fully(file ? file.get() : STDOUT_FILENO, report.page(finding, folder_path(options)));
  if (!finding.intact) cli::say(finding.headline);
  return finding.intact ? 0 : 1;
}

int audit_key(const AuditOptions& options) {
  print(base::printable(stored_public_key(open_log(options).get())) + "\n");
  return 0;
}

int audit_checkpoint(const AuditOptions& options) {
  const base::Fd folder = open_log(options);
  const std::vector<std::string> files = audit::log_files(folder.get());
  std::string last;
  for (auto name = files.rbegin(); name != files.rend() && last.empty(); ++name) {
    audit::Reader reader(folder.get(), std::strtoull(name->c_str(), nullptr, 10));
    while (const auto line = reader.next()) {
      if (const auto record = audit::parse_record(*line); record && record->type == audit::kCheckpoint)
        last = *line;
    }
  }
  if (last.empty())
    throw base::Failure(base::Cause::kNotFound,
                        "the log has no checkpoint yet; one follows any record within a second");
  print(base::printable(last) + "\n");
  return 0;
}

}  // namespace pinfold::admin
