#include "audit/review/formats.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "audit/review/filter.hpp"
#include "base/error.hpp"
#include "base/utf8.hpp"
#include "pinfold/names.hpp"
#include "pinfold/version.hpp"

namespace pinfold::admin {
namespace {

constexpr std::size_t kSubjectChars = 120;
constexpr std::string_view kTableRow = "{:<20}  {:<12}  {:<12}  {:<9}  {:<24}  {:<12}  {}\n";
constexpr auto kColumns =
    detail::list("time", "id", "type", "caller.uid", "caller.pid", "caller.program", "profile", "backend",
                 "sandbox", "image", "workspace", "cwd", "command", "status", "exit_code", "error_code",
                 "message", "limits_hit", "decision", "approver.uid", "duration_seconds", "timeout_seconds",
                 "enforced.network", "enforced.cpus", "enforced.memory_bytes", "enforced.pids",
                 "usage.cpu_seconds", "usage.peak_memory_bytes", "labels", "policy");

std::string no_header() { return ""; }

std::string table_header() {
  return fmt::format(kTableRow, "TIME", "ID", "CALLER", "BACKEND", "OUTCOME", "APPROVER", "WHAT");
}

std::string start_of(const std::string& text, std::size_t chars) {
  const std::string_view start = base::first_chars(text, chars);
  return start.size() == text.size() ? text
                                     : fmt::format("{} [+{} bytes]", start, text.size() - start.size());
}

std::string table_row(const Json& entry) {
  const auto cell = [](const std::string& text) { return text.empty() ? "-" : base::printable(text); };
  return fmt::format(kTableRow, cell(text_in(entry, "time").substr(0, 19) + "Z"),
                     cell(text_in(entry, "id").substr(0, 12)), cell(person_in(entry, "caller")),
                     cell(text_in(entry, "backend")), cell(outcome_of(entry)), cell(approver_of(entry)),
                     base::printable(start_of(subject_of(entry), kSubjectChars)));
}

std::string json_line(const Json& entry) { return entry.dump(-1, ' ', true) + "\n"; }

std::string csv_header() { return fmt::format("{}\r\n", fmt::join(kColumns, ",")); }

std::string csv_cell(const std::string& value) {
  std::string text = base::printable(value);
  // A spreadsheet would take these for the start of a formula, and may split cells at a semicolon.
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos)
    text.insert(0, 1, '\'');
  if (text.find_first_of("\",; ") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

std::string csv_row(const Json& entry) {
  std::vector<std::string> cells;
  for (const std::string_view column : kColumns) {
    const std::size_t dot = column.find('.');
    const Json& parent =
        dot == std::string_view::npos ? entry : member(entry, std::string(column.substr(0, dot)).c_str());
    cells.push_back(csv_cell(column == "command"
                                 ? subject_of(entry)
                                 : text_in(parent, std::string(column.substr(dot + 1)).c_str())));
  }
  return fmt::format("{}\r\n", fmt::join(cells, ","));
}

constexpr auto kFormats = std::to_array<Format>({{"table", table_header, table_row},
                                                 {"json", no_header, json_line},
                                                 {"csv", csv_header, csv_row},
                                                 {"ocsf", no_header, ocsf_lines}});

void add_details(std::vector<std::pair<std::string, std::string>>& details, const std::string& name,
                 const Json& value) {
  if (!value.is_object())
    return (void)details.emplace_back(name, value.is_string() ? value.get<std::string>() : value.dump());
  for (const auto& item : value.items())
    add_details(details, fmt::format("{}.{}", name, item.key()), item.value());
}

constexpr int kProcessActivity = 1007;
constexpr int kLaunch = 1;
constexpr int kTerminate = 2;
constexpr int kFileActivity = 1001;
constexpr int kUpdate = 3;
constexpr int kOther = 99;
constexpr int kFolderType = 2;
// These are values of OCSF's status_id.
constexpr int kUnknown = 0;
constexpr int kSuccess = 1;
constexpr int kFailure = 2;
// These are values of OCSF's severity_id.
constexpr int kInformational = 1;
constexpr int kLow = 2;
constexpr int kMedium = 3;

Json event_of(const Json& entry, int activity, const char* time_key, int status, int severity) {
  const Json& caller = member(entry, "caller");
  const std::string id = text_in(entry, "id");
  Json actor{{"user", {{"uid", text_in(caller, "uid")}}}, {"process", {{"pid", member(caller, "pid")}}}};
  if (const std::string path = text_in(caller, "program"); !path.empty())
    actor["process"]["file"] = {{"path", path}, {"name", path.substr(path.rfind('/') + 1)}, {"type_id", 1}};
  Json unmapped = entry;
  for (const char* key : {"caller", "command", "argv", "code", "host", "time"}) unmapped.erase(key);
  const std::string time = text_in(entry, entry.contains(time_key) ? time_key : "time");
  return {{"category_uid", 1},
          {"category_name", "System Activity"},
          {"class_uid", kProcessActivity},
          {"class_name", "Process Activity"},
          {"activity_id", activity},
          {"activity_name", activity == kLaunch ? "Launch" : "Terminate"},
          {"type_uid", (kProcessActivity * 100) + activity},
          {"time", std::llround(unix_time_of(time).value_or(0) * 1000)},
          {"severity_id", severity},
          {"status_id", status},
          {"metadata",
           {{"version", "1.1.0"},
            {"uid", id + "-" + std::to_string(activity)},
            {"correlation_uid", id},
            {"product", {{"name", "Pinfold"}, {"vendor_name", "Pinfold"}, {"version", kVersion}}}}},
          {"device", {{"type_id", 0}, {"hostname", text_in(entry, "host")}}},
          {"actor", actor},
          {"process", {{"uid", id}, {"cmd_line", subject_of(entry)}}},
          {"unmapped", unmapped}};
}

/// Cuts each string that is longer than OCSF allows, and says at its end how much is missing.
void shorten_strings(Json& value) {
  constexpr std::size_t kMaxChars = 65'535;
  constexpr std::size_t kRoomForTheMark = 32;
  if (value.is_structured()) {
    for (Json& inner : value) shorten_strings(inner);
  } else if (auto* const text = value.get_ptr<std::string*>();
             text != nullptr && base::count_chars(*text) > kMaxChars) {
    *text = start_of(*text, kMaxChars - kRoomForTheMark);
  }
}

std::string line_of(Json event) {
  shorten_strings(event);
  return json_line(event);
}

std::string line_with_outcome(Json event, const Json& entry) {
  event["status_code"] = text_in(entry, entry.contains("error_code") ? "error_code" : "status");
  if (entry.contains("message")) event["status_detail"] = text_in(entry, "message");
  if (entry.contains("exit_code")) event["exit_code"] = entry["exit_code"];
  return line_of(std::move(event));
}

/// File System Activity on the workspace. Only an apply or an undo updates it, so the rest are "Other".
std::string line_for_changes(const Json& entry, const std::string& method) {
  const std::string status = text_in(entry, "status");
  const bool writes = writes_changes(method);
  const int activity = writes ? kUpdate : kOther;
  const bool failed = status == "refused" || method == "changes.failure";
  const int outcome = status == "outcome_unknown" ? kUnknown : kSuccess;
  Json event =
      event_of(entry, activity, "end_time", failed ? kFailure : outcome, failed ? kMedium : kInformational);
  const std::string path = text_in(entry, "workspace");
  event.erase("process");
  event.update(
      {{"class_uid", kFileActivity},
       {"class_name", "File System Activity"},
       {"activity_name", writes ? "Update" : method},
       {"type_uid", (kFileActivity * 100) + activity},
       {"message", subject_of(entry)},
       {"file", {{"path", path}, {"name", path.substr(path.rfind('/') + 1)}, {"type_id", kFolderType}}}});
  // The parts of a large set share its id.
  event["metadata"]["uid"] = fmt::format("{}-{}", text_in(entry, "id"), text_in(entry, "seq"));
  if (const std::string set = change_set_of(entry); !set.empty()) event["metadata"]["correlation_uid"] = set;
  return is_call(entry) ? line_with_outcome(std::move(event), entry) : line_of(std::move(event));
}

}  // namespace

const Format& format_named(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &Format::name);
  if (found == kFormats.end())
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is not one of table, json, csv, ocsf", name));
  return *found;
}

std::string outcome_of(const Json& entry) {
  std::string outcome = text_in(entry, "status");
  for (const char* key : {"exit_code", "signal", "os_error", outcome == "refused" ? "error_code" : ""}) {
    if (entry.contains(key)) outcome.append(" ").append(text_in(entry, key));
  }
  for (const Json& limit : member(entry, "limits_hit"))
    outcome += fmt::format(" ({})", limit.is_string() ? limit.get<std::string>() : "");
  if (const Json& changes = member(entry, "changes");
      member(entry, "method") == "exec" && changes.is_object())
    outcome += ", " + text_in(changes, "state");
  return outcome;
}

std::vector<std::pair<std::string, std::string>> details_of(const Json& entry) {
  constexpr auto kFirst =
      detail::list("id", "type", "time", "caller", "command", "argv", "code", "path", "status", "exit_code",
                   "error_code", "message", "limits_hit", "rule", "decision", "approver", "reason", "profile",
                   "backend", "sandbox", "workspace", "cwd", "enforced");
  std::vector<std::pair<std::string, std::string>> details;
  for (const std::string_view key : kFirst) {
    if (entry.contains(key)) add_details(details, std::string(key), entry[key]);
  }
  for (const auto& item : entry.items()) {
    if (std::ranges::count(kFirst, item.key()) == 0 && item.key() != "files")
      add_details(details, item.key(), item.value());
  }
  for (std::string& line : changed_files_of(entry)) details.emplace_back("file", std::move(line));
  return details;
}

std::string ocsf_lines(const Json& entry) {
  const std::string status = text_in(entry, "status");
  if (status == "waiting") return "";
  if (const std::string method = change_method_of(entry); !method.empty())
    return line_for_changes(entry, method);
  if (member(entry, "method") != "exec") return "";
  if (status == "refused" || member(entry, "started") == false)
    return line_with_outcome(event_of(entry, kLaunch, "time", kFailure, status == "refused" ? kMedium : kLow),
                             entry);
  const bool unknown = status == "outcome_unknown";
  std::string lines =
      line_of(event_of(entry, kLaunch, "start_time", unknown ? kUnknown : kSuccess, kInformational));
  if (status == "running") return lines;
  const int outcome = entry.contains("error_code") ? kFailure : kSuccess;
  const bool notable = status != "exited" || entry.contains("limits_hit");
  return lines + line_with_outcome(event_of(entry, kTerminate, "end_time", unknown ? kUnknown : outcome,
                                            notable ? kLow : kInformational),
                                   entry);
}

}  // namespace pinfold::admin
