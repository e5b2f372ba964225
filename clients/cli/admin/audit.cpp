#include "clients/cli/admin/audit.hpp"

#include <poll.h>
#include <sys/inotify.h>

#include <cstring>

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "audit/review/facts.hpp"
#include "audit/review/formats.hpp"
#include "audit/review/path_search.hpp"
#include "audit/review/report.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/sha256.hpp"
#include "base/utf8.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::admin {
namespace {

constexpr std::size_t kHeadlineChars = 200;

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

void print(std::string_view text) { cli::write_fully(STDOUT_FILENO, text); }

std::string line_for(std::string_view name, std::string_view value) {
  return fmt::format("{:<24} {}\n", base::printable(name), base::printable(value));
}

/// What a command's story cannot say, so that its silence is not taken for an answer.
std::string unrecorded_text(const Json& entry) {
  if (member(entry, "type") != "exec") return "";
  const Json& recorded = member(entry, "record");
  std::vector<std::string_view> parts;
  for (const auto& [name, part] :
       {std::pair("programs", "the programs that it started"), {"reads", "what it read"}}) {
    if (std::find(recorded.begin(), recorded.end(), name) == recorded.end()) parts.emplace_back(part);
  }
  const Json& mode = member(entry, "workspace_mode");
  if (mode != "staged" && mode != "tracked") parts.emplace_back("what it changed");
  return parts.empty() ? "" : line_for("not recorded", fmt::format("{}", fmt::join(parts, "; ")));
}

/// The story comes first, and then every member.
std::string details_text(const Json& entry) {
  const std::string caller = person_in(entry, "caller");
  const std::string outcome = outcome_of(entry);
  std::string text = base::printable(fmt::format("== {}{}{}", shortened(subject_of(entry), kHeadlineChars),
                                                 caller.empty() ? "" : ", by " + caller,
                                                 outcome.empty() ? "" : ": " + outcome)) +
                     "\n";
  for (const auto& [kind, fact] : story_of(entry)) text += line_for(kind, fact);
  text += unrecorded_text(entry);
  for (const auto& [name, value] : details_of(entry)) {
    const bool person = name == "caller.uid" || name == "approver.uid";
    text += line_for(name, person ? person_in(entry, name.substr(0, name.find('.')).c_str()) : value);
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
  Entries entries(folder, {.words = {start}});
  entries.read(collect);
  entries.unfinished(collect);
  for (const std::string& handle : handles) ids.erase(handle);
  return cli::only_match(start, ids).value_or(start);
}

/// The id, and the ids of each entry that holds it anywhere, with their change sets.
std::set<std::string> words_to_find(int folder, const std::string& id) {
  // Past this many, searching each line for all of them is slower than parsing it.
  constexpr std::size_t kMostWords = 64;
  std::set<std::string> words{id};
  for (audit::Reader reader(folder); const auto line = reader.next();) {
    if (::memmem(line->data(), line->size(), id.data(), id.size()) == nullptr) continue;
    const Json record = parse_line(*line);
    words.insert({text_in(record, "id"), change_set_of(record)});
    if (words.size() > kMostWords) return {};
  }
  words.erase("");
  return words;
}

bool is_about(const Json& entry, const std::string& id) {
  const Json& running = member(entry, "running");
  return std::ranges::any_of(kIdMembers, [&](const char* key) { return id_in(entry, key) == id; }) ||
         std::find(running.begin(), running.end(), id) != running.end();
}

/// The hash of the policy that `name` stands for: a hash, a call's id, the start of either, or "" for the
/// newest.
std::string policy_named(int folder, const AuditOptions& options, const std::set<std::string>& kept) {
  if (kept.contains(options.id)) return options.id;
  if (const auto hash = options.id.empty() ? std::nullopt : cli::only_match(options.id, kept)) return *hash;
  const std::string id = options.id.empty() ? "" : whole_id_in_log(folder, options.id);
  std::string hash;
  Entries entries(folder, {.words = {id.empty() ? "policy.load" : id}});
  read_whole(entries, options, [&](const Json& entry) {
    if (id.empty() ? member(entry, "type") == "policy.load" : member(entry, "id") == id)
      hash = text_in(entry, "policy");
  });
  if (hash.empty())
    throw base::Failure(base::Cause::kNotFound,
                        "the log has no policy, and no call, by the name '" + options.id + "'");
  return hash;
}

}  // namespace

base::Fd open_log(const AuditOptions& options) {
  try {
    return base::open_at(AT_FDCWD, folder_path(options), O_RDONLY | O_DIRECTORY);
  } catch (const base::Failure& failure) {
    throw failure.with_remedy(failure.os_error() == EACCES
                                  ? "Only the user who runs the daemon can read its log"
                                  : "Name the daemon's --state-dir");
  }
}

int read_whole(Entries& entries, const AuditOptions& options, const Entries::Sink& sink) {
  constexpr int kNextFileMs = 300;
  entries.read(sink);
  if (entries.awaits_next_file()) {
    ::poll(nullptr, 0, kNextFileMs);
    entries.read(sink);
  }
  entries.unfinished(sink);
  if (entries.retirement_note()) cli::say(*entries.retirement_note());
  const std::vector<std::string> problems = entries.problems(options.verify.partial);
  for (const std::string& problem : problems) cli::say(problem);
  return problems.empty() ? 0 : 1;
}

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
  filter.all = filter.all || format.name == "ocsf" || !options.paths.empty();
  PathSearch search(options.paths);
  const auto show = [&](const Json& entry) {
    if (options.paths.empty()) {
      if (filter.passes(entry)) print(format.lines(entry));
      return;
    }
    const std::optional<Json> found = search.match(entry);
    if (!filter.passes(entry)) return;
    search.count_blind_spot(entry);
    if (found) print(format.lines(*found));
  };
  Entries entries(folder.get(), {filter.since, filter.until});
  std::set<std::string> said;
  for (std::array<char, 4096> events{}; changes;) {
    entries.read(show);
    for (const std::string& problem : entries.problems(options.verify.partial)) {
      if (!entries.awaits_next_file() && said.insert(problem).second) cli::say(problem);
    }
    base::check(::read(changes.get(), events.data(), events.size()), "watch the log");
  }
  const int code = read_whole(entries, options, show);
  for (const std::string& note : search.blind_spots()) cli::say(note);
  return code;
}

int audit_show(const AuditOptions& options) {
  if (options.id.empty()) throw base::Failure(base::Cause::kInvalid, "the id is empty");
  const base::Fd folder = open_log(options);
  const std::string id = whole_id_in_log(folder.get(), options.id);
  bool found = false;
  std::set<std::string> sets;
  std::string first;
  std::string rest;
  Entries entries(folder.get(), {.words = words_to_find(folder.get(), id)});
  const auto show = [&](const Json& entry) {
    const std::string set = change_set_of(entry);
    // Whoever asks about a command also wants to know what became of its changes.
    if (!set.empty() && member(entry, "exec") == id) sets.insert(set);
    if (!is_about(entry, id) && !sets.contains(set)) return;
    if (options.format == "json") {
      print(format_named("json").lines(entry));
    } else if (entry.contains("in_call") && is_only_facts(entry)) {
      return;
    } else {
      // The command that was asked about comes first, though it ends last.
      std::string& part = member(entry, "id") == id && is_call(entry) ? first : rest;
      part += (part.empty() ? "" : "\n") + details_text(entry);
    }
    found = true;
  };
  const int code = read_whole(entries, options, show);
  print(first + (first.empty() || rest.empty() ? "" : "\n") + rest);
  if (found) return code;
  const Error missing(ErrorCode::kNotFound, "the log has nothing with the id " + id);
  cli::say(missing.what());
  if (options.format == "json") cli::print_json(missing);
  return 1;
}

int audit_report(const AuditOptions& options) {
  const base::Fd folder = open_log(options);
  const Finding finding = examine(folder.get(), options.verify);
  Report report;
  Filter filter = options.filter;
  filter.all = true;
  const auto add = [&](const Json& entry) {
    if (filter.passes(entry)) report.add(entry);
  };
  Entries entries(folder.get(), {filter.since, filter.until});
  const int code = read_whole(entries, options, add);
  const std::string page = report.page(finding, folder_path(options));
  const base::Fd file = options.output
                            ? base::open_at(AT_FDCWD, *options.output, O_WRONLY | O_CREAT | O_TRUNC, 0600)
                            : base::Fd();
  cli::write_fully(file ? file.get() : STDOUT_FILENO, page);
  if (!finding.intact) cli::say(finding.headline);
  return finding.intact ? code : 1;
}

int audit_policy(const AuditOptions& options) {
  const base::Fd folder = open_log(options);
  std::set<std::string> kept;
  if (base::exists_at(folder.get(), audit::kPoliciesFolder)) {
    const base::Fd policies = base::open_at(folder.get(), audit::kPoliciesFolder, O_RDONLY | O_DIRECTORY);
    for (const std::string& name : base::list_folder(policies.get())) {
      if (name.ends_with(".toml")) kept.insert(name.substr(0, name.rfind('.')));
    }
  }
  const std::string hash = policy_named(folder.get(), options, kept);
  if (hash == "built-in") {
    cli::say("that was the built-in policy, which has no file");
    return 0;
  }
  if (!kept.contains(hash))
    throw base::Failure(base::Cause::kNotFound,
                        "the text of the policy " + base::printable(hash) + " is not beside the log");
  const std::string text =
      base::read_file(folder.get(), fmt::format("{}/{}.toml", audit::kPoliciesFolder, hash));
  if (base::sha256_of(text) != hash)
    throw base::Failure(base::Cause::kInvalid, "the kept text of the policy " + base::printable(hash) +
                                                   " was changed: it does not match its hash");
  print(text);
  return 0;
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
